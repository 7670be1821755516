"""Records the inputs and output gradients of layers, over one forward pass and several backward passes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from uq_bench.methods.laplace.layers import BatchNormalization, Convolution, Dense, Layer
from uq_bench.networks.execution import disable_compilation


@dataclass(frozen=True)
class LayerActivations:
    """The inputs and output gradients of each call of `layer`, for one backward pass."""

    layer: Layer
    call_inputs: Sequence[Tensor]
    call_gradients: Sequence[Tensor]
    image_count: int

    @cached_property
    def gradients(self) -> Tensor:
        return self.layer.stack_gradients(self.call_gradients, self.image_count)

    def stack_inputs(self) -> Tensor:
        return self.layer.stack_inputs(self.call_inputs, self.image_count)

    def compute_input_gram(self) -> Tensor:
        return reduce(Tensor.add_, map(self.layer.compute_input_gram, self.call_inputs))

    def compute_jacobians(self) -> Tensor:
        return self.layer.compute_jacobians(self.call_inputs, self.call_gradients, self.image_count)


class ActivationRecorder:
    """Runs `network` on `images`, and retains the inputs and outputs of `layers` for backward passes."""

    def __init__(self, network: Callable[[Tensor], Tensor], layers: Sequence[Layer], images: Tensor) -> None:
        self.layers = layers
        calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {layer.module: [] for layer in layers}

        def record_call(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            if torch.is_grad_enabled():  # a model may run some layers under no_grad
                # Autocast in the model's forward lowers the precision of activations and their gradients.
                calls[module].append((inputs[0].detach().to(module.weight.dtype), output.requires_grad_()))
            return output.clone()  # the next operation may be in-place

        with ExitStack() as hooks, torch.enable_grad(), disable_compilation():
            for module in calls:
                hooks.enter_context(module.register_forward_hook(record_call))
            self._logits = network(images)
        self.logits = self._logits.detach()
        self.calls = list(calls.values())

    def stack_inputs(self, index: int) -> Tensor:
        return self.layers[index].stack_inputs([inputs for inputs, _ in self.calls[index]], len(self.logits))

    def backward(self, direction: Tensor) -> list[LayerActivations]:
        """Backpropagate `direction` (N × K) from the logits. In eval mode, the gradients are per image."""
        outputs = [output for calls in self.calls for _, output in calls]
        all_gradients = iter(
            torch.autograd.grad(self._logits, outputs, direction, retain_graph=True, materialize_grads=True)
        )
        activations = []
        for layer, calls in zip(self.layers, self.calls, strict=True):
            inputs = [tensor for tensor, _ in calls]
            gradients = [next(all_gradients).to(tensor.dtype) for tensor in inputs]
            activations.append(LayerActivations(layer, inputs, gradients, len(self.logits)))
        return activations


def find_layers(network: nn.Module, examples: Tensor, with_batch_norm: bool) -> list[Layer]:
    """Return the layers whose first input axis scales with the batch size, tested on two `examples`.

    A subclass that overrides `forward` is excluded, because its computation is unknown.
    """
    layer_types: dict[object, type[Layer]] = {nn.Linear.forward: Dense, nn.Conv2d.forward: Convolution}
    if with_batch_norm:
        layer_types[nn.BatchNorm2d.forward] = BatchNormalization
    layers = [
        layer_types[type(module).forward](name, module)
        for name, module in network.named_modules()
        if type(module).forward in layer_types and isinstance(module.weight, nn.Parameter)
    ]
    one, two = (ActivationRecorder(network, layers, images) for images in (examples[:1], examples))
    layers = [
        layer
        for layer, single, double in zip(layers, one.calls, two.calls, strict=True)
        if single and [len(inputs) for inputs, _ in double] == [2 * len(inputs) for inputs, _ in single]
    ]
    return _select_batch_major_layers(ActivationRecorder(network, layers, examples)) if layers else []


def _select_batch_major_layers(recorder: ActivationRecorder) -> list[Layer]:
    """Exclude layers whose first axis interleaves the two images, as a flattened (tokens, batch) does."""
    direction = torch.zeros_like(recorder.logits)
    direction[0, 0] = 1
    return [
        activations.layer
        for activations in recorder.backward(direction)
        if not any(gradients.chunk(2)[1].nan_to_num().any() for gradients in activations.call_gradients)
    ]


def find_unsupported_layers(network: nn.Module) -> list[str]:
    """List the modules with a weight matrix that no `Layer` supports. Norms and learned tokens have none."""
    return [
        _describe_layer(network, name.partition(".parametrizations.")[0])
        for name, module in network.named_modules()
        for key, weight in module.named_parameters(name, recurse=False)
        if "weight" in key and weight.ndim > 1 and not isinstance(module, nn.LayerNorm)
        if key != f"{name}.weight" or type(module).forward not in (nn.Linear.forward, nn.Conv2d.forward)
    ]


def _describe_layer(network: nn.Module, name: str) -> str:
    module = network.get_submodule(name)
    description = parametrize.type_before_parametrizations(module).__name__
    weight = getattr(module, "weight", None)
    if isinstance(weight, Tensor) and not isinstance(weight, nn.Parameter):
        description += (
            " whose weight is not a parameter, but is computed by weight_norm, spectral_norm, pruning or "
            "another parametrization"
        )
    return f"{name.removeprefix('backbone.')} ({description})"
