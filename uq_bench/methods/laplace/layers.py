"""Linear, convolutional and BatchNorm layers, represented as stacks of matrices (see `curvature.py`)."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.networks.memory_format import is_channels_last_safe

Pair = Sequence[Any]
MAX_UNFOLDED_POSITIONS = 64
"""Up to this output size, a product with the unfolded patches is faster than a grouped convolution."""
MIN_SPLIT_WIDTH = 256


@dataclass(frozen=True)
class Layer[M: (nn.Linear, nn.Conv2d, nn.BatchNorm1d | nn.BatchNorm2d)](ABC):
    """Reshapes the inputs and output gradients of `module` to groups × images × positions × channels."""

    name: str
    module: M

    @abstractmethod
    def arrange_inputs(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def arrange_gradients(self, gradients: Tensor) -> Tensor: ...

    def to_weight(self, matrices: Tensor) -> Tensor:
        return matrices.reshape(self.module.weight.shape)

    def stack_inputs(self, calls: Sequence[Tensor], image_count: int) -> Tensor:
        inputs = _concatenate_calls([self.arrange_inputs(inputs) for inputs in calls], image_count)
        return inputs if self.module.bias is None else F.pad(inputs, (0, 1), value=1.0)

    def stack_gradients(self, calls: Sequence[Tensor], image_count: int) -> Tensor:
        return _concatenate_calls([self.arrange_gradients(gradients) for gradients in calls], image_count)

    def compute_input_gram(self, inputs: Tensor) -> Tensor:
        """Return Σ aaᵀ over the images and positions of one call."""
        return compute_gram(self.stack_inputs([inputs], len(inputs)))

    def compute_weight_gradients(self, inputs: Tensor, gradients: Tensor) -> Tensor:
        """Return the per-image weight gradients of one call, as groups × images × outputs × inputs."""
        return self.arrange_gradients(gradients).mT @ self.arrange_inputs(inputs)

    def compute_jacobians(
        self, inputs: Sequence[Tensor], gradients: Sequence[Tensor], image_count: int
    ) -> Tensor:
        """Sum `compute_weight_gradients` over all calls and windows, and append a column for the bias."""
        calls = [self.compute_weight_gradients(*call) for call in zip(inputs, gradients, strict=True)]
        per_call = _concatenate_calls(calls, image_count).unflatten(2, (-1, calls[0].shape[2]))
        weights = per_call[:, :, 0] if per_call.shape[2] == 1 else per_call.sum(2)
        if self.module.bias is None:
            return weights
        return torch.cat([weights, _sum_positions(self.stack_gradients(gradients, image_count))], dim=-1)

    def perturb_parameters(self, offset: Tensor) -> dict[str, Tensor]:
        """Return the parameters plus `offset` (groups × outputs × inputs), by their names in the network."""
        weight, bias, weight_name = self.module.weight, self.module.bias, f"{self.name}.weight"
        if bias is None:
            return {weight_name: weight + self.to_weight(offset)}
        new_bias = bias + offset[..., -1].flatten()
        return {weight_name: weight + self.to_weight(offset[..., :-1]), f"{self.name}.bias": new_bias}


def compute_gram(vectors: Tensor) -> Tensor:
    """Return Σ vvᵀ for each group of groups × images × positions × channels. Wide ones use the symmetry."""
    if vectors.shape[-1] < MIN_SPLIT_WIDTH:
        rows = vectors.flatten(1, 2)
        return rows.mT @ rows
    left, right = vectors.chunk(2, dim=-1)
    corner = left.flatten(1, 2).mT @ right.flatten(1, 2)
    top, bottom = torch.cat([compute_gram(left), corner], -1), torch.cat([corner.mT, compute_gram(right)], -1)
    return torch.cat([top, bottom], -2)


def _sum_positions(values: Tensor) -> Tensor:
    """Sum over the positions into a column, with the groups innermost to match the memory layout."""
    return values.permute(1, 2, 0, 3).sum(1).transpose(0, 1)[..., None]


def _concatenate_calls(calls: list[Tensor], image_count: int) -> Tensor:
    """Concatenate `calls` along the position axis. Several windows of one image count as positions too."""
    calls = [call.reshape(len(call), image_count, -1, call.shape[-1]) for call in calls]
    return calls[0] if len(calls) == 1 else torch.cat(calls, dim=2)


class Dense(Layer[nn.Linear]):
    def arrange_inputs(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(1, len(inputs), -1, inputs.shape[-1])

    def arrange_gradients(self, gradients: Tensor) -> Tensor:
        return self.arrange_inputs(gradients)


class Convolution(Layer[nn.Conv2d]):
    """Patches are flattened in (row, column, channel) order, which matches channels-last memory."""

    def arrange_inputs(self, inputs: Tensor) -> Tensor:
        conv, patches = self.module, self._unfold_axis(self._unfold_axis(self._pad_inputs(inputs), 0), 1)
        patches = patches.unflatten(1, (conv.groups, -1)).permute(1, 0, 3, 4, 5, 6, 2)
        return patches.reshape(conv.groups, len(inputs), -1, conv.weight[0].numel())

    def arrange_gradients(self, gradients: Tensor) -> Tensor:
        return gradients.flatten(2).unflatten(1, (self.module.groups, -1)).permute(1, 0, 3, 2)

    def to_weight(self, matrices: Tensor) -> Tensor:
        return matrices.reshape(self.module.out_channels, *self.module.kernel_size, -1).permute(0, 3, 1, 2)

    def compute_input_gram(self, inputs: Tensor) -> Tensor:
        """Return Σ aaᵀ from products of strips: the rows of a patch, each from one row of the image.

        Patches overlap, so the product of two rows' strips is reused for every patch that contains both. The
        lower blocks follow by symmetry. For a 3 × 3 kernel, this takes a third of the operations.
        """
        conv, (size, stride, dilation) = self.module, self._get_kernel_geometry(0)
        strips = self._unfold_axis(self._pad_inputs(inputs), 1).unflatten(1, (conv.groups, -1))
        # groups × rows × positions × values
        strips = strips.permute(1, 3, 0, 4, 5, 2).flatten(4).flatten(2, 3)
        strips = strips.contiguous() if conv.bias is None else F.pad(strips, (0, 1), value=1.0)
        width = strips.shape[-1]
        blocks = strips.new_zeros(conv.groups, size, width, size, width)
        for offsets, rows in self._group_rows(strips.shape[1]).items():
            selected = slice(rows[0], rows[-1] + 1, stride)
            upper = strips[:, selected].flatten(1, 2)
            for distance in range(size - offsets[0]):
                product = upper.mT @ strips[:, distance * dilation :][:, selected].flatten(1, 2)
                for offset in (offset for offset in offsets if offset + distance < size):
                    blocks[:, offset, :, offset + distance] += product
        for offset in range(size - 1):
            blocks[:, offset + 1 :, :, offset] = blocks[:, offset, :, offset + 1 :].permute(0, 2, 3, 1)
        gram_matrix = blocks.flatten(3).flatten(1, 2)
        if conv.bias is None:
            return gram_matrix
        indices = [index for index in range(gram_matrix.shape[1]) if (index + 1) % width] + [width - 1]
        return gram_matrix[:, indices][:, :, indices]  # keep one of the strips' bias columns

    def compute_weight_gradients(self, inputs: Tensor, gradients: Tensor) -> Tensor:
        """Compute the gradients as one grouped convolution over all images, without unfolding patches."""
        if gradients.shape[2:].numel() <= MAX_UNFOLDED_POSITIONS:
            return super().compute_weight_gradients(inputs, gradients)
        conv, count = self.module, len(inputs)
        is_zero_padded = conv.padding_mode == "zeros" and isinstance(conv.padding, tuple)
        inputs, padding = (inputs, conv.padding) if is_zero_padded else (self._pad_inputs(inputs), (0, 0))
        settings = (conv.stride, padding, conv.dilation, count * conv.groups)
        weights = _correlate(_stack_channels(inputs), _stack_channels(gradients), conv.kernel_size, *settings)
        return weights.permute(0, 2, 3, 1).flatten(1).unflatten(0, (count, conv.groups, -1)).transpose(0, 1)

    def _pad_inputs(self, inputs: Tensor) -> Tensor:
        mode = "constant" if self.module.padding_mode == "zeros" else self.module.padding_mode
        return F.pad(inputs, (*self._get_padding(1), *self._get_padding(0)), mode)

    def _get_padding(self, axis: int) -> tuple[int, int]:
        """Return the padding before and after `axis`. With "same", an odd total puts the extra 1 after."""
        padding, (size, _, dilation) = self.module.padding, self._get_kernel_geometry(axis)
        if not isinstance(padding, str):
            return padding[axis], padding[axis]
        total = dilation * (size - 1) if padding == "same" else 0
        return total // 2, total - total // 2

    def _group_rows(self, count: int) -> dict[tuple[int, ...], list[int]]:
        """Group the `count` rows of a padded image by the kernel row offsets that cover them."""
        covered_rows = self._unfold_axis(torch.arange(count)[None, None], 0)[0, 0].T.tolist()
        groups = defaultdict(list)
        for row in sorted(set().union(*covered_rows)):
            groups[tuple(offset for offset, rows in enumerate(covered_rows) if row in rows)].append(row)
        return groups

    def _get_kernel_geometry(self, axis: int) -> tuple[int, int, int]:
        """Return the kernel size, stride and dilation along the height (`axis` 0) or the width (1)."""
        return self.module.kernel_size[axis], self.module.stride[axis], self.module.dilation[axis]

    def _unfold_axis(self, padded: Tensor, axis: int) -> Tensor:
        """Unfold the spatial `axis` into sliding windows, with the kernel elements as a new last axis."""
        size, stride, dilation = self._get_kernel_geometry(axis)
        return padded.unfold(2 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]


def _correlate(
    inputs: Tensor, outputs: Tensor, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Tensor:
    """Compute `torch.nn.grad.conv2d_weight` without copying the weight tensor, whose values are unused."""
    dummy_weight = inputs.new_empty(outputs.shape[1], *kernel, inputs.shape[1] // groups).permute(0, 3, 1, 2)
    if not is_channels_last_safe(dummy_weight.shape, stride):
        inputs, outputs, dummy_weight = (
            tensor.clone(memory_format=torch.contiguous_format) for tensor in (inputs, outputs, dummy_weight)
        )
    output_mask = (False, True, False)  # the weight gradient only
    return torch.ops.aten.convolution_backward(
        outputs, inputs, dummy_weight, None, stride, padding, dilation, False, [0], groups, output_mask
    )[1]


def _stack_channels(images: Tensor) -> Tensor:
    """Reshape N × C × H × W `images` to one channels-last image of 1 × NC × H × W."""
    return images.permute(2, 3, 0, 1).flatten(2).contiguous()[None].permute(0, 3, 1, 2)


class BatchNormalization(Layer[nn.BatchNorm1d | nn.BatchNorm2d]):
    """In eval mode, each channel is a group with one input and one output."""

    def arrange_inputs(self, inputs: Tensor) -> Tensor:
        norm = self.module
        return self.arrange_gradients(F.batch_norm(inputs, norm.running_mean, norm.running_var, eps=norm.eps))

    def arrange_gradients(self, gradients: Tensor) -> Tensor:
        return gradients.reshape(*gradients.shape[:2], -1, 1).transpose(0, 1)

    def compute_weight_gradients(self, inputs: Tensor, gradients: Tensor) -> Tensor:
        return _sum_positions(self.arrange_inputs(inputs).mul_(self.arrange_gradients(gradients)))
