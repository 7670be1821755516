"""The head as the OOD scores read it: its logits for other features, and its weights."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.logits import expand_single_logit, get_class_logits


def compute_logits(batch: Batch, features: Tensor) -> Tensor:
    """Return the N × K float64 logits of `batch`'s member for other `features` (N × d)."""
    if (original := batch.load_features(batch.network_index)).ndim == 3:
        features = features[:, None].expand(-1, original.shape[1], -1)
    return get_class_logits(replace(batch, load_features=lambda _: features))


def probe_head(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return W (K × d) and b (K) from the head's outputs: a variational head is affine but not one layer."""
    basis = torch.eye(batch.features.shape[1]).to(batch.features)
    bias = compute_logits(batch, torch.zeros_like(basis[:1]))[0]
    return (compute_logits(batch, basis) - bias).T, bias


def compute_output_inputs(batch: Batch) -> Tensor:
    """Return the float64 inputs of the head's output layer, or the features if it has none."""
    if _get_output_layer(batch) is None:
        return batch.features.double()
    return batch.networks[0].compute_output_inputs(batch.features).double()


def compute_output_weight(batch: Batch) -> Tensor:
    """Return the float64 weight (K × d) that maps `compute_output_inputs` to `get_class_logits`."""
    layer = _get_output_layer(batch)
    return probe_head(batch)[0] if layer is None else expand_single_logit(layer.weight.double().T).T


def compute_input_mean(train: Batches) -> Tensor:
    """Return the mean of `compute_output_inputs` over the training images."""
    return torch.as_tensor(sum(compute_output_inputs(batch).sum(0) for batch in train)) / len(train)


def _get_output_layer(batch: Batch) -> nn.Linear | None:
    """Return the head's output layer, unless it computes the logits of several members."""
    layer = batch.networks[0].output_layer
    return layer if layer is not None and layer.out_features == batch.logits.shape[1] else None
