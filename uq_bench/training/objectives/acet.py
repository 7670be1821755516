"""Adversarial confidence-enhanced training (Hein et al., 2019)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import NonNegativeInt, PositiveFloat
from uq_bench.networks.attack import maximize_confidence_pgd
from uq_bench.networks.heads.head import log_softmax
from uq_bench.training.objectives.objective import NetworkOutput, Objective, TrainingContext


class Acet(Objective):
    """loss = cross-entropy + weight · mean over attacked noise images of max_c log p_c.

    The attack takes `steps` signed-gradient steps of `step_size`, within an ℓ∞ ball of `radius`.
    """

    def __init__(
        self, *, steps: NonNegativeInt, step_size: PositiveFloat, radius: PositiveFloat, weight: PositiveFloat
    ) -> None:
        self.attack = partial(
            maximize_confidence_pgd, steps=steps, step_size=step_size, radius=radius, clip=True
        )
        self.weight = weight

    def setup(self, context: TrainingContext) -> None:
        self.network = context.network

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        # Eval mode keeps the attack from updating BatchNorm's running statistics.
        noise = self.attack(self.network.eval(), generate_smooth_noise(images))
        self.network.train()
        return torch.cat([images, noise]), targets

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        penalty = log_softmax(output.unlabelled_logits).amax(-1).mean()
        return super().compute_loss(output, targets, context) + self.weight * penalty


def generate_smooth_noise(images: Tensor) -> Tensor:
    """Return half pixel-permuted `images` and half uniform noise, blurred and rescaled to [0, 1]."""
    half = len(images) // 2
    pixels = images[:half].flatten(2)
    permutation = torch.rand_like(pixels[:, :1]).argsort(-1).expand_as(pixels)
    permuted = pixels.gather(-1, permutation).view(half, *images.shape[1:])
    noise = torch.cat([permuted, torch.rand_like(images[half:])])
    if pixels.shape[-1] == 1:
        return noise  # a 2D point has no spatial axes, and rescaling would map it to a corner
    with torch.autocast(images.device.type, enabled=False):
        sigma = 1 + 1.5 * torch.rand(len(noise), 1, 1, 1, device=noise.device)
        row_blur, column_blur = (_create_blur_matrix(size, sigma) for size in noise.shape[-2:])
        noise = row_blur @ noise @ column_blur.mT
    noise = noise - noise.amin((1, 2, 3), keepdim=True)
    return noise / noise.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)


def _create_blur_matrix(size: int, sigma: Tensor) -> Tensor:
    position = torch.arange(size, device=sigma.device)
    return F.softmax(-0.5 * ((position[:, None] - position) / sigma).square(), dim=-1)
