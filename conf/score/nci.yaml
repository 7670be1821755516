_target_: uq_bench.postprocessing.scores.nci.NeuralCollapse
alpha: 0.0001 # the weight of the features' L1 norm
