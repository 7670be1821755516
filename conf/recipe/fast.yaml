# A one-cycle schedule. No label smoothing or mixup, which would bias a calibration study.
optimizer: nesterov
lr: 0.2
momentum: 0.9
weight_decay: 5e-4
batch_size: 128
epochs: 40
schedule: linear
milestones: []
warmup: 0.15 # a fraction of the training steps
max_gradient_norm: 5.0
