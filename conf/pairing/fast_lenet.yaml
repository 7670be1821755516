# @package recipe
lr: 0.05 # LeNet has no BatchNorm
