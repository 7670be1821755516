"""Readers of external prediction files, for `uq-bench score`. This package does not import torch."""
