# A binary task of the Laplace paper.
defaults:
  - svhn
  - _self_

classes: [3, 9]
