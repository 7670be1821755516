_target_: uq_bench.postprocessing.scores.mahalanobis.NormalizedMahalanobis
relative: false # true subtracts the distance to a pooled Gaussian, as relative_mahalanobis does
