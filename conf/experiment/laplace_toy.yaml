# @package _global_
# Laplace paper, toy problems and Figure 6: maps of confidence in the plane. It needs no download.
defaults:
  - override /recipe: laplace_paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: moons,blobs
      method: vanilla,temperature,llla,kfla,isotropic
      method.prior_precision: val_ood
      method.link: probit
