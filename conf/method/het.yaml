_target_: uq_bench.methods.sampled_logits.SampledLogits
samples: 100
head:
  _target_: uq_bench.networks.heads.heteroscedastic.HeteroscedasticHead
  rank: 6 # of the noise that classes share
  temperature: 1.3
  samples: 32 # noise samples in training
plot: {color: "#BF812D", marker: "8"}
