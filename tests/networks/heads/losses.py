from types import SimpleNamespace

import torch
from torch.nn import functional as F

from uq_bench.networks.heads.head import log_softmax

CONTEXT = SimpleNamespace(train_size=96, progress=torch.tensor(0.5))


def compute_head_loss(head, features, labels):
    """Return the loss of plain training with `head`, and its log-probabilities."""
    log_probs = log_softmax(head.compute_training_logits(features))
    if log_probs.ndim == 3:
        return F.nll_loss(log_probs.mean(1), labels), log_probs
    regularizer = head.compute_regularizer(
        features, F.one_hot(labels, log_probs.shape[1]).to(features), CONTEXT
    )
    return F.nll_loss(log_probs, labels) + (0 if regularizer is None else regularizer), log_probs
