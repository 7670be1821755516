"""Backbone → backbone, listed in `method.transforms`."""
