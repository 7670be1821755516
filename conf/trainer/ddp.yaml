# One network on all the GPUs of each node, or on two CPU processes. recipe.batch_size is the global batch.
defaults: [default, _self_]

devices: auto
