# Handwritten letters (Cohen, Afshar, Tapson and van Schaik).
defaults:
  - override /backbone@_global_.backbone: lenet
  - override /recipe@_global_.recipe: laplace_paper

_target_: uq_bench.data.sources.emnist.EmnistLetters
name: emnist
padding: 2
flip: false
ood: [fashion_mnist]
