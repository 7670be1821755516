"""Input normalisation, backbone and head. Outside a network, images are floats in [0, 1]."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor, nn

from uq_bench.core.counter import PassCounter
from uq_bench.core.errors import UserError
from uq_bench.data.sources.preprocessing import Shape
from uq_bench.networks.heads.head import Head
from uq_bench.networks.members import MemberHeads, find_member_backbone
from uq_bench.networks.memory_format import MemoryFormatSelector


@dataclass(frozen=True)
class FeatureSource:
    """Declares that a network's features are `transform` of those of `network`, which others share."""

    network: "Network"
    transform: Callable[[Tensor], Tensor]


class Network(nn.Module):
    """logits = head(dropout(backbone((images − mean) / std))).

    Args:
        shape: Channels, height and width of an input.
        backbone: Maps normalised images to features: N × d, or N × M × d for M members.
        create_head: Maps the feature count d to the head. It is called for each member of a `MemberBackbone`.
        dropout: The rate of dropout on the features.
    """

    mean: Tensor
    std: Tensor
    member_count = 1
    """The length M of the member axis, which follows the batch axis in the features or the logits."""
    loss_scale = passes_per_image = 1
    """See `MemberBackbone`."""
    fingerprint: str = ""
    """The digest of the weights and the architecture, used in store keys."""
    code: Sequence[str] = ()
    """The Python modules that define the architecture, also used in store keys."""
    training_state: Mapping[str, Tensor] = MappingProxyType({})
    """The tensors that the training scheme and callbacks collected for the method's `fit`."""
    feature_source: FeatureSource | None = None
    """In a sweep, where the stored features of a frozen backbone come from."""

    def __init__(
        self, shape: Shape, backbone: nn.Module, create_head: Callable[[int], Head], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.shape, self.pass_counter = shape, PassCounter()
        self.backbone = backbone
        self.dropout = nn.Dropout(dropout)
        if members := find_member_backbone(backbone):
            members.validate(shape)
            self.loss_scale, self.passes_per_image = members.loss_scale, members.passes_per_image
        device = next(backbone.parameters(), torch.zeros(())).device  # a shared backbone may be on a GPU
        with MemoryFormatSelector() as selector:
            features = _probe_module(backbone, torch.zeros(1, *shape, device=device)).to(
                torch.get_default_device()
            )
        if features.ndim not in (2, 3):
            raise UserError(
                f"A backbone must return images × features, not the shape {tuple(features.shape)}."
            )
        heads = [create_head(features.shape[-1]) for _ in range(members.member_count if members else 1)]
        self.head, self.memory_format = MemberHeads(heads) if members else heads[0], selector.memory_format
        logits = _probe_module(self.head, features)
        self.class_count, self.member_count = max(logits.shape[-1], 2), logits.shape[1:-1].numel()
        self.register_buffer("mean", torch.zeros(shape[0], 1, 1))
        self.register_buffer("std", torch.ones(shape[0], 1, 1))
        self.to(memory_format=self.memory_format)
        self.feature_count = features.shape[-1]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def output_layer(self) -> nn.Linear | None:
        return self.head.output_layer

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        """Return the inputs of `output_layer`."""
        return self.head.compute_output_inputs(features)

    def create_dummy_input(self, count: int) -> Tensor:
        """Return `count` all-zero inputs on the network's device."""
        return self.mean.new_zeros(count, *self.shape)

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Set the input `mean` and `std`. Each has one value, or one per channel."""
        if {len(mean), len(std)} - {1, len(self.mean)}:
            raise UserError(
                f"backbone.mean and backbone.std need one value, or one per channel ({len(self.mean)})."
            )
        if not all(value > 0 for value in std):
            raise UserError(f"Images are divided by backbone.std, so it must be above 0, not {list(std)}.")
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.std.copy_(torch.tensor(std).view(-1, 1, 1))

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the backbone's features (N × d, or N × M × d) for `images` in [0, 1]."""
        if not torch.compiler.is_exporting():  # `len` would make the exported batch size static
            self.pass_counter.add(len(images) * self.passes_per_image)
        return self.backbone(((images - self.mean) / self.std).to(memory_format=self.memory_format))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.extract_features(images)))


@torch.no_grad()
def _probe_module(module: nn.Module, inputs: Tensor) -> Tensor:
    outputs = module.eval()(inputs)
    module.train()
    return outputs
