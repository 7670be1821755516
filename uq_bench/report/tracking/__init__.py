"""Weights & Biases. Only `dashboard` and the subprocesses that `send` starts import the library."""
