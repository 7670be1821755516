# A Hugging Face dataset.
defaults:
  - override /backbone@_global_.backbone: resnet18
  - override /recipe@_global_.recipe: fast

_target_: uq_bench.data.sources.hugging_face.HuggingFaceDataset
name: hf
padding: null
flip: false
ood: []
root: null # its name on the Hub, or a directory
subset: null # its configuration, if it has several
revision: null # a branch, tag or commit on the Hub
splits: null # such as {train: train, test: validation}; null: by their names
image_column: auto # auto: image, img, or the only Image column
label_column: auto # auto: label, class, target, category, or the only ClassLabel column
group_column: auto # its equal values stay in one split; auto: group or group_id, if present; null: none
# As in folder.yaml:
size: null
resize_mode: null
crop_fraction: null
pixel_range: null
alpha: null
