# @package recipe
lr: 0.1 # the MLP has no BatchNorm
