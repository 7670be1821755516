_target_: uq_bench.postprocessing.calibrators.affine.DirichletCalibration
penalty: null # of the off-diagonal weights and the bias; null: cross-validated
diagonal_penalty: 0.5 # a standard normal prior around temperature scaling; 0 is unregularised
