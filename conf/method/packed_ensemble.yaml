_target_: uq_bench.methods.ensemble.Ensemble
transforms:
  - _target_: uq_bench.networks.transforms.packed_ensemble.PackedEnsemble
    members: 4
    alpha: 2.0 # each member has alpha / members of the backbone's width
plot: {color: "#3355DD", marker: s}
