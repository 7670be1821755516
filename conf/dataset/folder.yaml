# User images, one directory per class.
defaults:
  - override /backbone@_global_.backbone: resnet18
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.folder.Folder
name: folder
padding: null # a sixteenth of the shorter side
flip: false # a mirror image may belong to another class
ood: []
root: null
size: null # one number or [height, width]; null: that of the training images, at most 224
resize_mode: null # center, squash or border; null: the backbone's, or center
crop_fraction: null # the central fraction of each side that is kept; null: the backbone's, or 1
pixel_range: null # [black, white] for pixel types other than uint8; null: measured on the training images
alpha: null # white or drop; null: drop for imported weights and for a data band, otherwise white
