_target_: uq_bench.training.objectives.focal.Focal
gamma: 3.0
adaptive: false # true uses gamma = 5 where the label's probability is below 0.2
