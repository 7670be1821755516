"""The training step, its LightningModule, recipes, objectives and checkpoints."""
