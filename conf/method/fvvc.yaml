_target_: uq_bench.methods.variational.VariationalClassifier
samples: 100
head:
  _target_: uq_bench.networks.heads.variational.FixedVarianceHead
  sigma: 1.0
  dimensions: null # null: as many as the backbone has features
  beta: 0.002 # or null, for 1 / dimensions. The paper prints 1, which collapses
  samples: 8 # in training
  class_means: learned # or orthogonal
  radius: 8.0 # of orthogonal means
  learn_radius: false
plot: {color: "#009E73", marker: P}
