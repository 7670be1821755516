# 1,797 digits of 8 × 8 pixels bundled with scikit-learn.
defaults:
  - override /backbone@_global_.backbone: mlp
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.digits.Digits
name: digits
padding: 0
flip: false
ood: [photos]
