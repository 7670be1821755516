_target_: uq_bench.methods.ll_dropout.LastLayerDropout
samples: 100
feature_dropout: 0.2
plot: {color: "#CC79A7", marker: "^"}
