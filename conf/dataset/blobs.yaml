# Four Gaussian clusters in the plane.
defaults:
  - override /backbone: mlp
  - override /recipe: fast

_target_: uq_bench.data.sources.toy.Blobs
name: blobs
padding: 0
flip: false
ood: []
