_target_: uq_bench.methods.sngp.GaussianProcess
mean_field_factor: val_nll # or a number
head:
  _target_: uq_bench.networks.heads.random_features.RandomFeatureHead
  dimensions: 1024 # random features
  length_scale: 1.0
  amplitude: 10.0
transforms:
  - _target_: uq_bench.networks.transforms.spectral_bound.SpectralBound
    bound: 6.0
plot: {color: "#EE3377", marker: h}
