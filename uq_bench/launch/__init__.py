"""Multi-process execution: launchers for runs, and ranks and nodes for distributed training."""
