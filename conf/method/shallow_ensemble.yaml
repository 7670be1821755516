_target_: uq_bench.methods.ensemble.Ensemble
head:
  _target_: uq_bench.networks.heads.shallow_ensemble.ShallowEnsembleHead
  member_count: 10
  member_loss_weight: 0.5 # of each head's own loss; 0 trains on the mean probability alone
plot: {color: "#FB9A29", marker: D}
