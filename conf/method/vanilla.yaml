_target_: uq_bench.methods.vanilla.Vanilla
plot: {color: "#000000", marker: o}
