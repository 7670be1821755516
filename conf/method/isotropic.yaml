_target_: uq_bench.methods.laplace.isotropic.Isotropic
prior_precision: widest_temperature # or val_nll, val_ood, or a number
link: probit # or mc
samples: 100 # weight samples for link=mc
plot: {color: "#888888", marker: p}
