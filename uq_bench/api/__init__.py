"""The Python API: fits and evaluates the sweeps' predictors on a user's models and loaders."""
