# @package _global_
# VC paper, E.1: accuracy on MNIST. The paper also flips the digits, which we don't.
defaults:
  - vc_accuracy
  - _self_

hydra:
  sweeper:
    params:
      dataset: mnist
      backbone: resnet20
      dataset.padding: 4
