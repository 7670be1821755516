"""The published corrupted test sets."""
