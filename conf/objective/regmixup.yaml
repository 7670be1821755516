_target_: uq_bench.training.objectives.mixup.RegMixup
alpha: 20.0 # the mixing weight is drawn from Beta(alpha, alpha)
