"""Projected gradient ascent on a network's confidence."""

import torch
from torch import Tensor, nn

from uq_bench.networks.heads.head import log_softmax


def compute_top_log_odds(log_probs: Tensor) -> Tensor:
    """Return log p/(1 − p) of the top class, which does not saturate where p rounds to 1."""
    top_log_prob, top_index = log_probs.max(-1, keepdim=True)
    return top_log_prob[..., 0] - log_probs.scatter(-1, top_index, -torch.inf).logsumexp(-1)


def maximize_confidence_pgd(
    network: nn.Module, centre: Tensor, *, steps: int, step_size: float, radius: float, clip: bool
) -> Tensor:
    """Maximise `compute_top_log_odds` by signed-gradient ascent within ℓ∞ distance `radius` of `centre`.

    `network` must be in eval mode. If `clip`, the images also stay in [0, 1].
    """
    lower_bound, upper_bound = centre - radius, centre + radius
    if clip:
        lower_bound, upper_bound = lower_bound.clamp(min=0), upper_bound.clamp(max=1)
    images = centre
    for _ in range(steps):
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            [gradient] = torch.autograd.grad(
                compute_top_log_odds(log_softmax(network(images).float())).sum(), images
            )
        images = (images.detach() + step_size * gradient.sign()).clamp(lower_bound, upper_bound)
    return images
