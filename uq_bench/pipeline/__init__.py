"""The stages of a run (data, train, fit, predict), which sweeps and the Python API both call."""
