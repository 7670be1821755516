# @package recipe
# Gentle enough for pretrained weights, and for transformers.
optimizer: adam
lr: 3e-4
weight_decay: 0.0
