"""Detects diverged or collapsed training, so that its network is never stored."""

import math

import numpy as np
import torch
from scipy.special import entr

from uq_bench.core.errors import UserError
from uq_bench.training.job import TrainingJob

# Deep networks start on a plateau, and a trial run of a few steps is not expected to learn.
MAX_CHANCE_STEPS = 3000
MAX_FINAL_CHANCE_STEPS = 200
MAX_LOSS = 1e6  # clipped gradients keep a diverged loss finite

ADVICE = "Lower recipe.lr, or for a Variational Classifier method.head.beta."


def check_divergence(job: TrainingJob) -> None:
    """Raise `UserError` if the last epoch diverged, or if accuracy has stayed at chance."""
    history, network = job.history, job.network
    epoch = len(history["loss"])
    max_weight = torch.nn.utils.get_total_norm(list(network.parameters()), math.inf)
    if not math.isfinite(history["loss"][-1] + max_weight.item()):
        raise UserError(
            f"Training diverged in epoch {epoch}: the loss or the weights are NaN or infinite. {ADVICE}"
        )
    if history["loss"][-1] > MAX_LOSS:
        raise UserError(
            f"Training diverged in epoch {epoch}: the loss is {history['loss'][-1]:.3g}. {ADVICE}"
        )
    if cause := network.head.diagnose_collapse():
        raise UserError(f"Training collapsed in epoch {epoch}: {cause}.")

    counts = np.bincount(job.task.train.labels)
    is_at_chance = (np.array(history["train_nll"]) > 0.97 * entr(counts / counts.sum()).sum()) & (
        np.array(history["train_error"]) > 0.9 * (1 - counts.max() / counts.sum())
    )
    steps = np.cumprod(is_at_chance[::-1]).sum() * len(job.step.batches)
    if steps >= (MAX_FINAL_CHANCE_STEPS if epoch == job.recipe.epochs else MAX_CHANCE_STEPS):
        raise UserError(
            f"Training collapsed: by epoch {epoch}, accuracy on the training images had stayed at chance "
            f"for {steps} steps. {ADVICE}"
        )
