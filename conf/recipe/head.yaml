# The default with backbone.freeze=true, for features with a root mean square of 1.
optimizer:
  _target_: torch.optim.AdamW
lr: 1e-3
momentum: 0.9
weight_decay: 0.1
batch_size: 128
epochs: 50
schedule:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
milestones: []
warmup: 0.05 # a fraction of the training steps
max_gradient_norm: null
