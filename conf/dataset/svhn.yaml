# Street View House Numbers (Netzer et al.).
defaults:
  - override /backbone@_global_.backbone: resnet20
  - override /recipe@_global_.recipe: vc_paper

_target_: uq_bench.data.sources.svhn.Svhn
name: svhn
padding: 4
flip: false
ood: [cifar10]
