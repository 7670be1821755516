_target_: uq_bench.postprocessing.scores.mahalanobis.Mahalanobis
