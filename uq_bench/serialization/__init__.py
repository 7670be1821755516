"""The fitted predictor, and its saving, loading and export."""
