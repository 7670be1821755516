"""Postprocessing for any method: calibrators, OOD scores and conformal sets."""
