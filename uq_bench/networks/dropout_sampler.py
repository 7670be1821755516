"""Samples a network's train-mode dropout while its other layers stay in eval mode."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.networks.dropout_modes import DropoutCall, DropoutMode, SharedMaskMode
from uq_bench.networks.execution import (
    are_outputs_close,
    create_probe_inputs,
    disable_compilation,
    preserve_state,
    use_seed,
    use_training_flag,
)
from uq_bench.networks.network import Network

DROPOUT_MODULES = (
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout),
    *(nn.MultiheadAttention, nn.RNNBase),
)
NORMALIZATION_MODULES = (nn.modules.batchnorm._NormBase,)


class DropoutSampler:
    """Applies the same masks to every image, so a sample depends on neither the batch nor its order.

    `modules` are those whose `training` flag is set. `template` gives the shape and dtype of the inputs.
    """

    def __init__(self, network: Network, modules: Sequence[nn.Module], template: Tensor) -> None:
        self.network, self.modules = network, modules
        calls, larger_calls = (
            record_dropout_calls(network, modules, create_probe_inputs(template, count))[1]
            for count in (2, 3)
        )
        if not calls:
            raise UserError(
                "This network has no dropout, so every sample would be the same. "
                "Train it with dropout (in a sweep, method.backbone_dropout > 0), or use method=ll_dropout."
            )
        self.batch_axes = find_batch_axes(calls, larger_calls)

    def sample_logits(self, images: Tensor, generator: torch.Generator) -> Tensor:
        with use_training_flag([self.network, *self.modules], True), disable_compilation():
            if self.batch_axes is not None:
                with SharedMaskMode(self.batch_axes, len(images), generator):
                    return self.network(images)
            # Without a separate batch axis, torch draws the masks for one image at a time from one seed.
            logits = []
            for image in images.split(1):
                with use_seed(generator.initial_seed(), images.device):
                    logits.append(self.network(image.contiguous()))
            return torch.cat(logits)


def record_dropout_calls(
    network: Network, modules: Sequence[nn.Module], inputs: Tensor
) -> tuple[Tensor, list[DropoutCall]]:
    """Return the logits and the dropout calls with `modules` in train mode and dropout disabled."""
    image_count = network.pass_counter.count
    try:
        with (
            torch.no_grad(),
            preserve_state(network, include_parameters=False),
            use_training_flag([network, *modules], True),
            use_seed(0, inputs.device),
            disable_compilation(),
            DropoutMode() as mode,
        ):
            return network(inputs), mode.calls
    finally:
        network.pass_counter.count = image_count  # probes are not part of a method's reported cost


def find_dropout_modules(network: Network, template: Tensor) -> list[nn.Module]:
    """Return torch's dropout modules, and those of each other class that applies dropout in train mode."""
    modules: list[nn.Module] = []
    modules_by_class = defaultdict(list)
    for module in network.modules():
        if isinstance(module, torch.jit.ScriptModule) and "Dropout" in getattr(module, "original_name", ""):
            raise UserError("mc_dropout cannot sample dropout inside TorchScript. Pass the unscripted model.")
        if isinstance(module, DROPOUT_MODULES) and type(module).__module__.startswith("torch."):
            modules.append(module)
        elif module is not network and not isinstance(module, NORMALIZATION_MODULES):
            modules_by_class[type(module)].append(module)

    inputs = create_probe_inputs(template, 2)
    expected_logits, calls = record_dropout_calls(network, modules, inputs)
    for module_class, instances in modules_by_class.items():
        if module_class.forward.__module__.startswith("torch.nn.modules") and not any(
            isinstance(module, DROPOUT_MODULES) or "forward" in vars(module) for module in instances
        ):
            continue
        logits, new_calls = expected_logits, calls
        with suppress(Exception):  # train mode may require labels or return a loss; the class stays in eval
            logits, new_calls = record_dropout_calls(network, [*modules, *instances], inputs)
        adds_calls, name = len(new_calls) > len(calls), module_class.__name__
        if (adds_calls or "dropout" in name.lower()) and not are_outputs_close(logits, expected_logits):
            raise UserError(
                f"mc_dropout cannot sample {name}: in train mode it changes the output other than through "
                "torch's dropout functions. Apply its dropout with an nn.Dropout layer, or use ll_dropout."
            )
        if adds_calls:
            modules, calls = [*modules, *instances], new_calls
    return modules


def find_batch_axes(
    calls: Sequence[DropoutCall], larger_calls: Sequence[DropoutCall]
) -> list[tuple[int, ...]] | None:
    """Compare the calls for 2 and 3 images. Return None if any call merges the batch with another axis."""
    if len(calls) != len(larger_calls):
        return None
    batch_axes = []
    for call, larger_call in zip(calls, larger_calls, strict=True):
        if call.shape is None or larger_call.shape is None or len(call.shape) != len(larger_call.shape):
            return None
        sizes = list(zip(call.shape, larger_call.shape, strict=True))
        axes = tuple(axis for axis, (size, larger_size) in enumerate(sizes) if size != larger_size)
        if any(sizes[axis] != (2, 3) for axis in axes):
            return None
        batch_axes.append(axes)
    return batch_axes
