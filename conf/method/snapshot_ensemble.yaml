_target_: uq_bench.methods.snapshots.SnapshotEnsemble
training:
  _target_: uq_bench.training.schemes.cyclical.CyclicalTraining
  cycles: 4 # cosine cycles that share recipe.epochs
plot: {color: "#66CCB0", marker: d}
