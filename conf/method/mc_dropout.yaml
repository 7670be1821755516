_target_: uq_bench.methods.mc_dropout.MonteCarloDropout
samples: 20
backbone_dropout: 0.1
channel_dropout: false # true drops whole feature maps
plot: {color: "#882255", marker: v}
