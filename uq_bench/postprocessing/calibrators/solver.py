"""Fits an affine map of log-probabilities by ridge-penalised maximum likelihood, which is convex."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_ITERATIONS = 500
MIN_CURVATURE = 1e-8
"""Bounds the preconditioner for a parameter that has no penalty and no effect on the loss."""


class AffineMap(NamedTuple):
    weight: Tensor
    """K × K, or the K entries of a diagonal matrix."""
    bias: Tensor

    def compute_logits(self, inputs: Tensor) -> Tensor:
        """Return W z + c for each row z of the N × K `inputs`."""
        return (inputs * self.weight if self.weight.ndim == 1 else inputs @ self.weight.T) + self.bias


class Penalties(NamedTuple):
    """The coefficient of each squared parameter, beside the mean NLL."""

    diagonal: float
    bias: float
    off_diagonal: float | None = None
    """None restricts the weight to a diagonal matrix."""


def fit_affine_map(
    inputs: Tensor,
    labels: Tensor,
    scale: float,
    penalties: Penalties,
    initial: AffineMap | None = None,
    tolerance: float = 1e-10,
) -> AffineMap:
    """Minimise the mean NLL of softmax(W z + c), plus the `penalties` on W − `scale` · I and on c.

    Args:
        inputs: N × K values of z, in float64.
        labels: N class indices.
        initial: The first iterate of L-BFGS. The default is W = `scale` · I and c = 0.
        tolerance: The change of the loss at which L-BFGS stops.
    """
    (row_count, class_count), is_diagonal = inputs.shape, penalties.off_diagonal is None
    identity = inputs.new_ones(class_count) if is_diagonal else inputs.new_ones(class_count).diag()
    rows = torch.arange(row_count, device=inputs.device)

    def pack_parameters(weight: Tensor, bias: Tensor) -> Tensor:
        return torch.cat([weight.flatten(), bias])

    def unpack_parameters(values: Tensor) -> AffineMap:
        return AffineMap(values[:-class_count].view_as(identity), values[-class_count:])

    def backpropagate_logits(gradients: Tensor, values: Tensor) -> Tensor:
        weight = (gradients * values).sum(0) if is_diagonal else gradients.T @ values
        return pack_parameters(weight, gradients.sum(0)) / row_count

    prior_mean = pack_parameters(scale * identity, inputs.new_zeros(class_count))
    coefficients = pack_parameters(
        penalties.diagonal * identity + (penalties.off_diagonal or 0) * (1 - identity),
        inputs.new_full([class_count], penalties.bias),
    )
    origin = prior_mean if initial is None else pack_parameters(*initial)
    # The penalties span many orders of magnitude, so the Hessian's diagonal preconditions the parameters.
    probs = unpack_parameters(origin).compute_logits(inputs).softmax(1)
    curvatures = backpropagate_logits(probs * (1 - probs), inputs.square()) + 2 * coefficients
    preconditioner, step = curvatures.clamp(min=MIN_CURVATURE).rsqrt(), torch.zeros_like(origin)

    def compute_loss() -> Tensor:
        """Also set `step.grad` to the gradient of the loss."""
        values = origin + preconditioner * step
        log_probs = unpack_parameters(values).compute_logits(inputs).log_softmax(1)
        residuals, offsets = log_probs.exp(), values - prior_mean
        residuals[rows, labels] -= 1
        step.grad = preconditioner * (backpropagate_logits(residuals, inputs) + 2 * coefficients * offsets)
        return F.nll_loss(log_probs, labels) + coefficients @ offsets.square()

    torch.optim.LBFGS(
        [step],
        max_iter=MAX_ITERATIONS,
        tolerance_change=tolerance,
        history_size=10,
        line_search_fn="strong_wolfe",
    ).step(compute_loss)
    return unpack_parameters(origin + preconditioner * step)
