# @package _global_
# Selection of the Variational Classifier's defaults, on held-out training images, with a ResNet-8.
defaults:
  - override /recipe: fast
  - override /suite: test

dataset: { train_size: 5000, val_size: 500, test_from: train }
recipe: { epochs: 30 }

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar100,cifar10
      backbone: resnet20
      backbone.blocks: "[1,1,1]"
      method: vanilla,fvvc,lvvc
      method.head.beta: 0.002,0.015625,0.1
