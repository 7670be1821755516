_target_: uq_bench.postprocessing.calibrators.distance_aware.DistanceAwareTemperature
growth: 100 # of the squared temperature, with the cube of the distance beyond the training features
