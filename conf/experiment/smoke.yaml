# @package _global_
# Every method and every split type, in seconds. Its metrics are not meaningful.
defaults:
  - override /suite: full

dataset: { train_size: 400, test_size: 100 }
recipe: { epochs: 4, batch_size: 32 }
suite: { noise_size: 100, corruptions: [gaussian_noise, fog], severities: [1, 5], rotations: [90], scales: [100] }

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: vanilla,temperature,ensemble,mc_dropout,ll_dropout,fvvc,lvvc,llla,dla,kfla,isotropic
