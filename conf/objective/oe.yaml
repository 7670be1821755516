_target_: uq_bench.training.objectives.outlier_exposure.OutlierExposure
outliers: null # a dataset or a directory; required
weight: 0.5
