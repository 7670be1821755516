# A binary task of the Laplace paper.
defaults:
  - cifar100
  - _self_

classes: [47, 52]
