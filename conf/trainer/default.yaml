# Arguments of the Lightning Trainer are added with +, as in +trainer.max_steps=100. See docs/lightning.md.
accelerator: auto
devices: 1
num_nodes: 1
precision: auto # of training: bf16-mixed where the hardware has it. Evaluation is always float32
concurrent_networks: auto # trained at once on each device: up to 8 on a GPU, and 1 on a CPU
compile: auto # torch.compile: on a GPU, for a training of 10,000 steps or more
