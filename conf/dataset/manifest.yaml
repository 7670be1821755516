# User images that a CSV or Parquet table lists.
defaults:
  - override /backbone@_global_.backbone: resnet18
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.manifest.Manifest
name: manifest
padding: null
flip: false
ood: []
root: null # the table
path_column: auto # auto: path, file, filename, image and similar names
label_column: auto # auto: label, class, target or category
split_column: auto # of train, val and test; auto: split or partition, if present; null: none
group_column: auto # its equal values stay in one split; auto: group or group_id, if present; null: none
image_directory: . # of relative paths; itself absolute, or relative to the table
path_suffix: "" # appended to each path, such as .jpg
# As in folder.yaml:
size: null
resize_mode: null
crop_fraction: null
pixel_range: null
alpha: null
