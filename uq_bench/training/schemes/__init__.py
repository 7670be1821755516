"""Training schemes: the optimiser, schedule and collected weights that `method.training` selects."""
