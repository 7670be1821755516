_target_: uq_bench.training.objectives.logit_norm.LogitNorm
temperature: 0.04
