# @package _global_
# Laplace paper: the MNIST part of Table 1 and of Figures 5 and 9, which uses LeNet.
defaults:
  - laplace_binary
  - _self_

hydra:
  sweeper:
    params:
      dataset: mnist_binary
      backbone: lenet
