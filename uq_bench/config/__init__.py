"""Parses a command line into validated run specifications, without importing torch."""
