"""Outlier exposure (Hendrycks et al., 2019)."""

import torch
from torch import Tensor

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveFloat
from uq_bench.data.splits import to_images
from uq_bench.networks.heads.head import log_softmax
from uq_bench.training.objectives.objective import NetworkOutput, Objective, TrainingContext


class OutlierExposure(Objective):
    """loss = cross-entropy − weight · mean over outliers and classes of log p_c."""

    def __init__(self, *, weight: PositiveFloat) -> None:
        self.weight = weight

    def setup(self, context: TrainingContext) -> None:
        if context.outliers is None:
            raise UserError(
                "Outlier exposure requires out-of-distribution images. Set a dataset or a directory, such as "
                "objective.outliers=fashion_mnist."
            )
        self.pixels = torch.as_tensor(context.outliers.images.pixels, device=context.network.device)
        self.rows = torch.as_tensor(context.outliers.rows, device=context.network.device)

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        indices = torch.randint(len(self.rows), (len(images),), generator=generator, device=images.device)
        return torch.cat([images, to_images(self.pixels[self.rows[indices]])]), targets

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        penalty = -log_softmax(output.unlabelled_logits).mean()
        return super().compute_loss(output, targets, context) + self.weight * penalty
