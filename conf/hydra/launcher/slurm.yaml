# One Slurm job for each group of networks, then one for each run. The store must be on a shared file system.
defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: 1 # the task starts the node's ranks
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
timeout_min: 1440
max_num_timeout: 20 # requeues after a timeout. Training resumes from its last epoch
stderr_to_stdout: true
additional_parameters:
  requeue: true
