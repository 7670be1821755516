# With method.members=5, this scales an ensemble.
_target_: uq_bench.methods.temperature.Temperature
plot: {color: "#E69F00", marker: s}
