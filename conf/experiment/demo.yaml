# @package _global_
# Five methods over five seeds on digits, with and without the distance-aware calibrator. It needs no download.
# method=temperature is absent: the calibrator fits a temperature too, so it would duplicate a row of vanilla.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: vanilla,isotropic,llla,fvvc,lvvc
      calibrator: none,distance_aware
      seed: 0,1,2,3,4
