"""The on-disk cache of each stage's output, keyed by its settings, data and code."""
