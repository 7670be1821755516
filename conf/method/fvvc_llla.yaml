# The head equals that of fvvc, so both methods share one trained network.
_target_: uq_bench.methods.laplace.variational.VariationalLaplace
structure: kron # or full
prior_precision: marglik_temperature # or widest_temperature, val_nll, val_ood, marglik, or a number
head:
  _target_: uq_bench.networks.heads.variational.FixedVarianceHead
  sigma: 1.0
  dimensions: null # embedding size; null: the backbone's feature count
  beta: 0.002 # or null, for 1 / dimensions. The paper's value, 1, collapses the class means
  samples: 8 # embedding samples in training
  class_means: learned # or orthogonal
  radius: 8.0 # norm of the means for class_means=orthogonal
  learn_radius: false
plot: {color: "#B2182B", marker: P}
