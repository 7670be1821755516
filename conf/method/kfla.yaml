_target_: uq_bench.methods.laplace.kfla.KroneckerLaplace
fisher: sampled # or exact, which takes a backward pass for each class
damping: exact # or factored, as in the paper
other_layers: refuse # or fixed, which gives layers such as Conv1d no uncertainty
prior_precision: widest_temperature # or val_nll, val_ood, a number, or with the probit link marglik[_temperature]
link: mc # sampled networks; or probit, the linearised network
samples: 20 # weight samples for link=mc
plot: {color: "#DDCC77", marker: ">"}
