# The default for fine-tuning with backbone.pretrained=true.
optimizer:
  _target_: torch.optim.AdamW
lr: 1e-3 # of the head
backbone_lr_factor: 0.1 # the backbone's learning rate, relative to lr
momentum: 0.9
weight_decay: 0.05
batch_size: 64
epochs: 20
schedule:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
milestones: []
warmup: 0.1 # a fraction of the training steps
max_gradient_norm: 1.0
