_target_: uq_bench.training.objectives.mixup.Mixup
alpha: 0.2 # the mixing weight is drawn from Beta(alpha, alpha)
