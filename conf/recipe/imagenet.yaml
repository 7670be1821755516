# The Variational Classifier paper's recipe for ImageNet.
optimizer: sgd
lr: 0.1
momentum: 0.9
weight_decay: 1e-4
batch_size: 256
epochs: 120
schedule: steps
milestones: [0.25, 0.5, 0.75] # fractions of the training steps
warmup: 0.0
max_gradient_norm: null
