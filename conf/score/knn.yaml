_target_: uq_bench.postprocessing.scores.knn.NearestNeighbours
neighbours: 50
bank_size: 50000 # the maximum number of training features to keep
