_target_: uq_bench.training.objectives.acet.Acet
steps: 40
step_size: 0.0075
radius: 0.3
weight: 1.0
