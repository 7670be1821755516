# Small photographs in 10 classes (Krizhevsky, Nair and Hinton).
defaults:
  - override /backbone@_global_.backbone: resnet20
  - override /recipe@_global_.recipe: vc_paper

_target_: uq_bench.data.sources.cifar.Cifar10
name: cifar10
padding: 4
flip: true
ood: [svhn, cifar100]
released: uq_bench.data.released.arrays.Cifar10C
