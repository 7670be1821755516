_target_: uq_bench.methods.ensemble.Ensemble
transforms:
  - _target_: uq_bench.networks.transforms.mimo.Mimo
    members: 3
    input_repetition: 0.6 # the fraction of training rows with one image for all members; 0 suits a wide backbone
plot: {color: "#00B7C7", marker: "^"}
