_target_: uq_bench.methods.variational.VariationalClassifier
samples: 100
head:
  _target_: uq_bench.networks.heads.variational.LearnedVarianceHead
  prior_variance: learned # or a number
  dimensions: null # embedding size; null: the backbone's feature count
  beta: null # null: 1 / dimensions. The paper's value, 1, collapses the class means
  samples: 8 # embedding samples in training
  class_means: learned # or orthogonal
  radius: 8.0 # norm of the means for class_means=orthogonal
  learn_radius: false
plot: {color: "#56B4E9", marker: X}
