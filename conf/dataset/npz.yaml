# User images in an NPZ file, in MedMNIST's layout.
defaults:
  - override /backbone@_global_.backbone: resnet18
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.npz.Npz
name: npz
padding: null
flip: false
ood: []
root: null # the file
# As in folder.yaml:
size: null
resize_mode: null
crop_fraction: null
pixel_range: null
alpha: null
