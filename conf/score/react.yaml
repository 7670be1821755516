_target_: uq_bench.postprocessing.scores.shaping.React
quantile: 0.9 # of the training activations, at which the features are clipped
