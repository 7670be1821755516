_target_: uq_bench.postprocessing.scores.shaping.Ash
quantile: 0.65 # the fraction of each image's features that is set to 0
variant: s # s scales the others, b sets them to one value, p keeps them
