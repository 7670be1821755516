# ILSVRC 2012 (Deng et al.), streamed. Training takes random crops of the original files.
defaults:
  - override /backbone@_global_.backbone: resnet34
  - override /recipe@_global_.recipe: imagenet

_target_: uq_bench.data.sources.imagenet.ImageNet
name: imagenet
padding: 0
flip: true
ood: []
released: uq_bench.data.released.imagenet_c.ImageNetC
