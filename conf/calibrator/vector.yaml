_target_: uq_bench.postprocessing.calibrators.affine.VectorScaling
penalty: 0.5 # a standard normal prior around temperature scaling; 0 is unregularised
