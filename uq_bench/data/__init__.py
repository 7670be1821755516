"""Datasets, their splits, and batches for training."""
