"""The base class of Laplace approximations over all layers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from uq_bench.core.cache import Arrays
from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.core.options import Literal
from uq_bench.core.seeds import SeedName
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.laplace.activations import (
    ActivationRecorder,
    LayerActivations,
    find_layers,
    find_unsupported_layers,
)
from uq_bench.methods.laplace.curvature import Separable
from uq_bench.methods.laplace.laplace import MARGINAL_LIKELIHOOD_RULES, Laplace
from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.networks.inference import apply_in_chunks, map_chunks
from uq_bench.networks.network import Network

CHUNK_FRACTION = 1 / 4
"""The chunk size relative to plain inference, because `ActivationRecorder` retains every layer's inputs."""

# `mc` costs one pass for each sample and τ. `probit` evaluates many values of τ in one linearised pass.
SEARCHES = {
    "mc": PriorSearch(
        1e-2, 1e8, step=2, step_divisor=2, refinement_count=4, max_image_count=1000, may_overflow=True
    ),
    "probit": PriorSearch(1e-2, 1e8, step=1, step_divisor=8, refinement_count=1),
}


class AllLayerLaplace(Laplace):
    """A block-diagonal Gaussian posterior, with one block for each supported layer.

    Args:
        fisher: `sampled` takes one backward pass per image, with a label sampled from the model.
            `exact` takes one per class.
        other_layers: `refuse` raises `UserError` for an unsupported layer. `fixed` gives it no uncertainty.
        options: The options of `Laplace`.
    """

    with_batch_norm: ClassVar[bool]

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        fisher: Literal["sampled", "exact"],
        other_layers: Literal["refuse", "fixed"],
        **options: Any,
    ) -> None:
        super().__init__(networks, seed, **options)
        if self.prior_precision in MARGINAL_LIKELIHOOD_RULES and self.link == "mc":
            raise UserError(
                f"method.prior_precision={self.prior_precision} is valid only for the linearised network: "
                "sampled networks have chance-level accuracy. "
                "Set method.link=probit, or method.prior_precision=widest_temperature."
            )
        self.fisher, self.search = fisher, SEARCHES[self.link]
        if other_layers == "refuse" and (unsupported := find_unsupported_layers(self.network)):
            raise UserError(
                "This method supports nn.Linear and nn.Conv2d, not "
                f"{format_truncated_list(dict.fromkeys(unsupported))}. Use method=llla, or set "
                "method.other_layers=fixed to give those weights no uncertainty."
            )
        self.layers = find_layers(self.network, self.network.create_dummy_input(2), self.with_batch_norm)
        if not self.layers:
            raise UserError("The network has no supported nn.Linear or nn.Conv2d layer. Use method=llla.")

    @abstractmethod
    def compute_statistics(self, activations: LayerActivations, is_first_pass: bool) -> dict[str, Tensor]:
        """Return one backward pass's terms of the curvature. Terms of the inputs need only the first pass."""

    @abstractmethod
    def finalize_statistics(self, sums: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """Convert `sums` over `count` images to the argument of `create_curvature`."""

    @abstractmethod
    def create_curvature(self, tensors: dict[str, Tensor]) -> Separable: ...

    def fit_curvature(self, train: Batches | None) -> None:
        assert train is not None
        settings = [type(self).__name__, self.fisher, self.seed]
        self.keep(
            train.get_or_compute(
                "curvature", settings, [type(self).__module__], partial(self._compute_curvature, train)
            )
        )

    def get_curvatures(self) -> Sequence[Separable]:
        tensors: list[dict[str, Tensor]] = [{} for _ in self.layers]
        for key, tensor in self.get_curvature_tensors().items():
            index, name = key.split("-")
            tensors[int(index)][name] = tensor
        return [self.create_curvature(layer_tensors) for layer_tensors in tensors]

    def get_weights(self) -> list[Tensor]:
        return [weight for layer in self.layers for weight in layer.module.parameters(recurse=False)]

    def compute_perturbed_logits(self, batch: Batch, offsets: list[Tensor]) -> Tensor:
        weights: dict[str, Tensor] = {}
        for layer, offset in zip(self.layers, offsets, strict=True):
            weights |= layer.perturb_parameters(offset)
        return apply_in_chunks(lambda images: functional_call(self.network, weights, images), batch.images)

    def linearize(self, batch: Batch, taus: Tensor) -> tuple[Tensor, Tensor]:
        outputs = map_chunks(partial(self._linearize_chunk, taus=taus), batch.images, CHUNK_FRACTION)
        logits, variances = zip(*outputs, strict=True)
        return torch.cat(logits), torch.cat(variances, dim=1)

    def notes(self) -> list[str]:
        covered_ids = set(map(id, self.get_weights()))
        fixed_types = {
            type(module).__name__
            for module in self.network.modules()
            if not covered_ids.issuperset(map(id, module.parameters(recurse=False)))
        }
        notes = (
            [f"The parameters of {format_truncated_list(sorted(fixed_types))} stay fixed"]
            if fixed_types
            else []
        )
        return super().notes() + notes

    def _linearize_chunk(self, images: Tensor, taus: Tensor) -> tuple[Tensor, Tensor]:
        recorder = ActivationRecorder(self.network, self.layers, images)
        variance_functions = [
            curvature.create_variance_function(recorder.stack_inputs(index), taus)
            for index, curvature in enumerate(self.get_curvatures())
        ]
        variances = recorder.logits.new_zeros(len(taus), *recorder.logits.shape)
        for logit, direction in enumerate(torch.eye(self.head.out_features).to(recorder.logits)):
            layer_activations = recorder.backward(direction.expand_as(recorder.logits))
            for compute_variance, activations in zip(variance_functions, layer_activations, strict=True):
                variances[..., logit] += compute_variance(activations.gradients)
        return recorder.logits, variances

    def _compute_curvature(self, train: Batches) -> Arrays:
        sum_chunk = partial(self._sum_statistics, generator=self.generator(SeedName.LABELS))
        totals: list[dict[str, Tensor]] = [{} for _ in self.layers]
        for batch in train:
            for sums in map_chunks(sum_chunk, batch.images, CHUNK_FRACTION):
                for total, layer_sums in zip(totals, sums, strict=True):
                    _accumulate(total, layer_sums, torch.float64)
        return {
            f"{index}-{name}": tensor.numpy(force=True)
            for index, total in enumerate(totals)
            for name, tensor in self.finalize_statistics(total, len(train)).items()
        }

    def _sum_statistics(self, images: Tensor, generator: torch.Generator) -> list[dict[str, Tensor]]:
        """Return each layer's statistics of `images`, summed over the backward passes."""
        recorder = ActivationRecorder(self.network, self.layers, images)
        sums: list[dict[str, Tensor]] = [{} for _ in self.layers]
        for pass_index, direction in enumerate(self._iterate_directions(recorder.logits, generator)):
            for layer_sums, activations in zip(sums, recorder.backward(direction), strict=True):
                _accumulate(layer_sums, self.compute_statistics(activations, pass_index == 0))
        return sums

    def _iterate_directions(self, logits: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield one vector v per backward pass, with Σ vvᵀ = Λ exactly or in expectation over labels."""
        if logits.shape[1] == 1:
            yield (logits.sigmoid() * (-logits).sigmoid()).sqrt()
            return
        probs = logits.double().softmax(-1)
        if self.fisher == "exact":
            for label, one_hot in enumerate(torch.eye(probs.shape[1]).to(probs)):
                yield (probs[:, [label]].sqrt() * (one_hot - probs)).to(logits)
        else:
            draws = torch.rand(len(probs), 1, generator=generator).to(probs)
            labels = (probs.cumsum(-1)[:, :-1] <= draws).sum(-1)
            yield (F.one_hot(labels, probs.shape[1]) - probs).to(logits)


def _accumulate(
    totals: dict[str, Tensor], terms: dict[str, Tensor], dtype: torch.dtype | None = None
) -> None:
    for name, term in terms.items():
        totals[name] = totals[name].add_(term) if name in totals else term.to(dtype or term.dtype)
