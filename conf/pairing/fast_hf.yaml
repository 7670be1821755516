# @package recipe
# A low learning rate, for pretrained weights and transformers.
optimizer: adam
lr: 3e-4
weight_decay: 0.0
