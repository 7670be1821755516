_target_: uq_bench.methods.sampled_logits.SampledLogits
samples: 100
head:
  _target_: uq_bench.networks.heads.bayesian.BayesianHead
  covariance: diagonal # or dense, with classes × features × features parameters
  prior_scale: 1.0 # the weights' prior variance, in units of 2 / features
  wishart_scale: 1.0 # of the prior of the logit noise; lower values favour less noise
plot: {color: "#EE6677", marker: H}
