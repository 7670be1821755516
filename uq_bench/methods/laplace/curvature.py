"""Approximations of H, the generalised Gauss–Newton matrix of one layer, and the posteriors N(θ, (H + τI)⁻¹).

A layer is a stack of weight matrices, groups × outputs × inputs, applied at some positions of each image.
So its `inputs` are groups × images × positions × inputs, with a last column of ones for a bias, and
the `gradients` at its outputs are groups × images × positions × outputs.

Each curvature is stored in its eigenbasis, where a new τ costs one addition.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

TRUNCATION_TOLERANCE = 1e-4
"""The maximum relative error of a `TruncatedKronecker` sample's variance, in any direction."""
MIN_TRUNCATION_RANK = 32


class Curvature(ABC):
    """The eigendecomposition of H for one layer. `tau` is the scalar prior precision."""

    @abstractmethod
    def compute_precision(self, tau: Tensor) -> Tensor:
        """Return the eigenvalues of the posterior precision, as groups × outputs × inputs."""

    @abstractmethod
    def to_eigenbasis(self, weights: Tensor) -> Tensor: ...

    @abstractmethod
    def from_eigenbasis(self, coordinates: Tensor) -> Tensor: ...

    @abstractmethod
    def compute_logit_variance(self, features: Tensor, taus: Tensor) -> Tensor:
        """Return Var f of a last layer for `features` (images × inputs), as taus × images × logits."""

    def draw_noise(self, tau: Tensor, generator: torch.Generator) -> Tensor:
        """Return standard normal noise in the eigenbasis. `tau` gives only the dtype and the device.

        It is drawn in the basis of the weights and then rotated. So the sample (H + τI)^(-1/2) · noise does
        not depend on the eigenvectors' signs or the basis of a repeated eigenvalue, which vary by solver.
        """
        return self.to_eigenbasis(torch.randn(self.compute_precision(tau).shape, generator=generator).to(tau))

    def scale_noise(self, noise: Tensor, tau: Tensor) -> Tensor:
        """Map the result of `draw_noise` to a zero-mean sample of the weights."""
        return self.from_eigenbasis(noise * self.compute_precision(tau).rsqrt())


class Separable(Curvature):
    """A curvature whose eigenbasis factorises over inputs and outputs, so no Jacobian is projected."""

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return inputs

    def project_gradients(self, gradients: Tensor) -> Tensor:
        return gradients

    def create_variance_function(self, inputs: Tensor, taus: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a map from the gradients of an output f to this layer's term of Var f (taus × images)."""
        covariances = torch.stack([self.compute_precision(tau) for tau in taus]).reciprocal_()
        inputs = self.project_inputs(inputs)
        if inputs.shape[2] == 1:
            # At a single position the Jacobian is an outer product, which need not be materialised.
            input_factor = torch.einsum("gni,tgoi->tgno", inputs[:, :, 0].square(), covariances)
            return lambda gradients: (input_factor * self.project_gradients(gradients)[:, :, 0].square()).sum(
                (1, 3)
            )

        def compute_variance(gradients: Tensor) -> Tensor:
            jacobian = self.project_gradients(gradients).mT @ inputs
            return torch.einsum("gnoi,tgoi->tn", jacobian.square_(), covariances)

        return compute_variance


@dataclass(frozen=True)
class Diagonal(Separable):
    """H ≈ diag(`values`), with `values` as groups × outputs × inputs."""

    values: Tensor

    def compute_precision(self, tau: Tensor) -> Tensor:
        return self.values + tau

    def to_eigenbasis(self, weights: Tensor) -> Tensor:
        return weights

    def from_eigenbasis(self, coordinates: Tensor) -> Tensor:
        return coordinates

    def compute_logit_variance(self, features: Tensor, taus: Tensor) -> Tensor:
        return torch.stack(
            [features.square() @ self.compute_precision(tau)[0].reciprocal().T for tau in taus]
        )


@dataclass(frozen=True)
class Kronecker(Separable):
    """H ≈ N · A ⊗ B, for A over the outputs and B over the inputs. Both spectra are scaled by √N.

    Args:
        damping: `exact` adds τ to the product. `factored` adds √τ to each factor.
    """

    output_values: Tensor
    output_vectors: Tensor
    input_values: Tensor
    input_vectors: Tensor
    damping: str

    def compute_precision(self, tau: Tensor) -> Tensor:
        outputs, inputs = self.output_values[:, :, None], self.input_values[:, None, :]
        if self.damping == "factored":
            return (outputs + tau.sqrt()) * (inputs + tau.sqrt())
        return outputs * inputs + tau

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return (inputs.flatten(1, 2) @ self.input_vectors).view(inputs.shape)

    def project_gradients(self, gradients: Tensor) -> Tensor:
        return (gradients.flatten(1, 2) @ self.output_vectors).view(gradients.shape)

    def to_eigenbasis(self, weights: Tensor) -> Tensor:
        return self.output_vectors.mT @ weights @ self.input_vectors

    def from_eigenbasis(self, coordinates: Tensor) -> Tensor:
        return self.output_vectors @ coordinates @ self.input_vectors.mT

    def compute_logit_variance(self, features: Tensor, taus: Tensor) -> Tensor:
        # `compute_variance_weights` pays off only if its result is reused across batches.
        projected, mixing = (features @ self.input_vectors[0]).square(), self.output_vectors[0].square()
        return torch.stack(
            [projected @ self.compute_precision(tau)[0].reciprocal().T @ mixing.T for tau in taus]
        )

    def compute_variance_weights(self, tau: Tensor) -> Tensor:
        """Return the inputs × outputs matrix that maps squared projected inputs to output variances."""
        return self.compute_precision(tau)[0].reciprocal().T @ self.output_vectors[0].square().T


class TruncatedKronecker(Kronecker):
    """A `Kronecker` with `exact` damping, whose samples skip the directions where H is negligible beside τ.

    A sample is the prior's, noise / √τ, plus a correction for each pair of an output and an input
    eigenvector. The pair's eigenvalue is a product, so it is negligible unless one of the two is among
    the `rank` largest of its factor. A sample then costs O(rank · width²) instead of O(width³).
    """

    def draw_noise(self, tau: Tensor, generator: torch.Generator) -> Tensor:
        """Return standard normal noise in the basis of the weights. `scale_noise` rotates it."""
        return torch.randn(*self.output_values.shape, self.input_values.shape[1], generator=generator).to(tau)

    def scale_noise(self, noise: Tensor, tau: Tensor) -> Tensor:
        size = min(noise.shape[1:])
        products = self.output_values[:, -size:] * self.input_values[:, -size:]  # in ascending order
        rank = max(int((products > TRUNCATION_TOLERANCE * tau).sum(1).max()), MIN_TRUNCATION_RANK)
        if 2 * rank >= size:
            return super().scale_noise(self.to_eigenbasis(noise), tau)

        def compute_correction(rows: slice, columns: slice) -> Tensor:
            values = self.output_values[:, rows, None] * self.input_values[:, None, columns]
            return (values + tau).rsqrt() - tau.rsqrt()

        top, rest = slice(-rank, None), slice(-rank)
        top_outputs, other_outputs = self.output_vectors[..., top], self.output_vectors[..., rest]
        top_inputs = self.input_vectors[..., top]
        rows = (top_outputs.mT @ noise @ self.input_vectors) * compute_correction(top, slice(None))
        columns = (other_outputs.mT @ (noise @ top_inputs)) * compute_correction(rest, top)
        sample = (noise * tau.rsqrt()).baddbmm_(top_outputs, rows @ self.input_vectors.mT)
        return sample.baddbmm_(other_outputs @ columns, top_inputs.mT)


@dataclass(frozen=True)
class Full(Curvature):
    """The dense H of a last layer. `eigenvalues` is 1 × logits × features, and `eigenvectors` are columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor

    def compute_precision(self, tau: Tensor) -> Tensor:
        return self.eigenvalues + tau

    def to_eigenbasis(self, weights: Tensor) -> Tensor:
        return (weights.flatten() @ self.eigenvectors).view_as(weights)

    def from_eigenbasis(self, coordinates: Tensor) -> Tensor:
        return (self.eigenvectors @ coordinates.flatten()).view_as(coordinates)

    def compute_logit_variance(self, features: Tensor, taus: Tensor) -> Tensor:
        covariances = (self.eigenvalues.flatten() + taus[:, None]).reciprocal()
        blocks = self.eigenvectors.split(features.shape[1])  # one for each logit
        return torch.stack([covariances @ (features @ block).square().T for block in blocks], dim=-1)


def decompose_psd(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of a PSD `matrix`. Negative round-off is clamped to 0."""
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.clamp(min=0).to(dtype), vectors.to(dtype).contiguous()


def decompose_factors(
    output_sum: Tensor, input_sum: Tensor, count: int, dtype: torch.dtype
) -> dict[str, Tensor]:
    """Return the tensor fields of a `Kronecker`, from A and B summed over `count` images."""
    names = ("output_values", "output_vectors", "input_values", "input_vectors")
    tensors = (*decompose_psd(output_sum / count**0.5, dtype), *decompose_psd(input_sum / count**0.5, dtype))
    return dict(zip(names, tensors, strict=True))
