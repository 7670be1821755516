"""Hydra config groups, installed as `uq_bench.conf`."""
