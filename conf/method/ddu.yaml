_target_: uq_bench.methods.ddu.DeterministicUncertainty
max_gigabytes: 4.0 # of the class covariances
transforms:
  - _target_: uq_bench.networks.transforms.spectral_bound.SpectralBound
    bound: 3.0
plot: {color: "#8C510A", marker: d}
