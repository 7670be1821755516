_target_: uq_bench.methods.swag.Swag
samples: 30
scale: 0.5 # of the covariance; 0 gives the mean weights (SWA)
batch_norm_batches: 20 # of 128 training images, for each sample's BatchNorm statistics
training:
  _target_: uq_bench.training.schemes.swag.SwagTraining
  epoch_factor: 0.5 # further epochs after the vanilla network's, relative to recipe.epochs
  lr_factor: 0.1 # their constant learning rate, relative to recipe.lr
  rank: 20 # 0 gives a diagonal covariance
plot: {color: "#2E8B57", marker: h}
