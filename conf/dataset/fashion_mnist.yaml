# Clothes (Xiao, Rasul and Vollgraf).
defaults:
  - override /backbone@_global_.backbone: lenet
  - override /recipe@_global_.recipe: laplace_paper

_target_: uq_bench.data.sources.mnist.FashionMnist
name: fashion_mnist
padding: 2
flip: true
ood: [mnist]
