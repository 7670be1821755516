# Small photographs in 100 classes (Krizhevsky, Nair and Hinton).
defaults:
  - override /backbone@_global_.backbone: resnet20
  - override /recipe@_global_.recipe: vc_paper

_target_: uq_bench.data.sources.cifar.Cifar100
name: cifar100
padding: 4
flip: true
ood: [svhn, cifar10]
released: uq_bench.data.released.arrays.Cifar100C
