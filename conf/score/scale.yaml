_target_: uq_bench.postprocessing.scores.shaping.Scale
quantile: 0.85 # of each image's features
