"""Utilities shared by all layers. No module here imports torch."""
