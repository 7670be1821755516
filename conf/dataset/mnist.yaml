# Handwritten digits (LeCun, Cortes and Burges).
defaults:
  - override /backbone@_global_.backbone: lenet
  - override /recipe@_global_.recipe: laplace_paper

_target_: uq_bench.data.sources.mnist.Mnist
name: mnist
padding: 2
flip: false
ood: [fashion_mnist, emnist]
released: uq_bench.data.released.arrays.MnistC
