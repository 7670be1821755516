_target_: uq_bench.postprocessing.scores.gaussian_density.GaussianDensity
max_gigabytes: 4.0 # the limit on its covariances, which take 8 × classes × features² bytes
