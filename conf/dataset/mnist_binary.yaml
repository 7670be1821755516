# A binary task of the Laplace paper.
defaults:
  - mnist
  - _self_

classes: [3, 8]
