_target_: uq_bench.methods.ensemble.Ensemble
members: 5
plot: {color: "#332288", marker: D}
