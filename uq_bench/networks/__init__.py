"""Backbones (images → features) and heads (features → logits)."""
