_target_: uq_bench.training.objectives.label_smoothing.LabelSmoothing
smoothing: 0.1
