"""Metrics, as pure functions of predictions."""
