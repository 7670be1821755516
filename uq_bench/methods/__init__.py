"""Uncertainty methods, one file each."""
