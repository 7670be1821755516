_target_: uq_bench.postprocessing.scores.nnguide.NearestNeighbourGuidance
neighbours: 10
bank_size: 10000 # the maximum number of training features to keep
