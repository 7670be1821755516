"""Fits the calibrators of conf/calibrator directly on log-probabilities."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy.special import log_softmax

from uq_bench.methods.prediction import Prediction

CALIBRATOR_DIRECTORY = Path(__file__).parents[3] / "conf" / "calibrator"
CALIBRATORS = sorted(path.stem for path in CALIBRATOR_DIRECTORY.glob("*.yaml") if path.stem != "none")


def sample_predictions(row_count, class_count, seed=0):
    """Return overconfident, biased log-probabilities, and labels drawn from the calibrated ones."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(row_count, class_count))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return log_softmax(2 * logits + np.linspace(-1, 1, class_count), axis=1), labels


def create_batch(log_probs, labels=None):
    labels = None if labels is None else torch.tensor(labels)
    batch = SimpleNamespace(labels=labels, features=torch.ones(len(log_probs), 1))
    return Prediction(torch.tensor(log_probs)), batch


def fit_calibrator(name, log_probs, labels, **options):
    calibrator = instantiate(OmegaConf.load(CALIBRATOR_DIRECTORY / f"{name}.yaml"), **options)
    prediction, batch = create_batch(log_probs, labels)
    calibrator.fit(iter([(prediction, batch)]), [batch])
    return calibrator


def predict_probs(calibrator, log_probs):
    return calibrator(*create_batch(log_probs)).probs.numpy()
