# The Laplace paper's recipe. Its LeNet and MLP use Adam: see ../pairing.
optimizer: sgd
lr: 0.1
momentum: 0.9
weight_decay: 5e-4
batch_size: 128
epochs: 100
schedule: steps
milestones: [0.5, 0.75, 0.95] # fractions of the training steps
warmup: 0.0
max_gradient_norm: null
