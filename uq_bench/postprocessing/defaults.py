"""Default values that the report also reads. This module must not import torch."""

DEFAULT_FALSE_ALARM_RATE = 0.05
"""Applies if `abstain.ood_score` is set and `abstain.false_alarm_rate` is not."""
