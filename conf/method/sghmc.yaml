_target_: uq_bench.methods.snapshots.SnapshotEnsemble
training:
  _target_: uq_bench.training.schemes.sghmc.SghmcTraining
  cycles: 4 # cosine cycles that share recipe.epochs
  lr: 0.05 # replaces recipe.lr
  friction: 0.1 # 1 - momentum; 1 gives SGLD
  temperature: 0.01 # 1 targets the Bayesian posterior
  exploration: 0.8 # the fraction of each cycle without noise or samples
  samples_per_cycle: 3 # at most, one after each of the last epochs
plot: {color: "#225555", marker: H}
