# A binary task of the Laplace paper.
defaults:
  - cifar10
  - _self_

classes: [cat, dog]
