_target_: uq_bench.methods.ensemble.Ensemble
transforms:
  - _target_: uq_bench.networks.transforms.batch_ensemble.BatchEnsemble
    members: 4
    std: 0.5 # of the initial rank-one factors, around 1
    lr_factor: 0.5 # their learning rate, relative to recipe.lr
plot: {color: "#6F4CC3", marker: "8"}
