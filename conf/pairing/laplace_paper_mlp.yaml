# @package recipe
optimizer: adam
lr: 1e-3
