# A user's LightningDataModule.
defaults:
  - override /backbone@_global_.backbone: resnet18
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.datamodule.DataModuleSource
name: datamodule
padding: null
flip: false
ood: []
module:
  _target_: null # the class; the other keys here are its arguments
# As in folder.yaml:
size: null
resize_mode: null
crop_fraction: null
pixel_range: null
alpha: null
