# Parallel runs on this machine: one worker per GPU or, without GPUs, per core.
defaults:
  - joblib

n_jobs: ${slots:}
batch_size: 1
pre_dispatch: n_jobs
