_target_: uq_bench.methods.laplace.dla.DiagonalLaplace
fisher: sampled # or exact, which takes a backward pass for each class
other_layers: refuse # or fixed, which gives layers such as Conv1d no uncertainty
prior_precision: widest_temperature # or val_nll, val_ood, a number, or with the probit link marglik[_temperature]
link: mc # sampled networks; or probit, the linearised network
samples: 20 # weight samples for link=mc
plot: {color: "#0072B2", marker: "<"}
