_target_: uq_bench.postprocessing.scores.gen.GeneralizedEntropy
gamma: 0.1
top_classes: 100
