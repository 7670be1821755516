# A wandb run for each network while it trains, each finished run and the sweep. The csv logger's files are written too.
kind: wandb
project: ${oc.env:WANDB_PROJECT,uq-bench}
entity: null # null: your default
mode: null # online, or offline for a later `wandb sync`; null: wandb's own setting
name: null # of each run, such as 'seed ${seed}'; null: its dataset, backbone, method and seed
group: null # null: a digest of the sweep's settings
tags: []
