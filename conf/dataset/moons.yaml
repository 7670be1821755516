# Two interleaved half circles in the plane.
defaults:
  - override /backbone@_global_.backbone: mlp
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.toy.Moons
name: moons
padding: 0
flip: false
ood: []
