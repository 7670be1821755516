"""The schemas of stored runs and sweeps, and the files of their directories."""
