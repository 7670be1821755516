_target_: uq_bench.postprocessing.scores.logits.MaxLogit
