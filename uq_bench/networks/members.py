"""Networks that hold several members: the base class of their backbones, and a head for each member."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from uq_bench.core.errors import UserError
from uq_bench.data.sources.preprocessing import Shape
from uq_bench.networks.heads.head import Head, LossContext


class MemberBackbone(nn.Module):
    """A transform whose `forward` returns N × `members` × d features. Each member gets its own head."""

    loss_scale = 1
    """The factor of the loss, which is a mean over the members. `members` turns it into their sum."""
    passes_per_image = 1
    """The number of backbone passes that one image counts as."""
    keeps_weights = True
    """Whether the weights of `backbone` are retained, so that it may be pretrained."""

    def __init__(self, backbone: nn.Module, members: int) -> None:
        super().__init__()
        self.backbone, self.member_count = backbone, members
        if find_member_backbone(backbone):
            raise self.create_error("another transform has already given it members")

    @torch.no_grad()
    def validate(self, shape: Shape) -> None:
        """Raise `UserError` unless the transformed backbone works on images of `shape`."""
        images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
        try:
            features = self.eval()(images)
            if features.ndim != 3:
                raise self.create_error("it must return images × features")
            self.check_features(images, features)
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise self.create_error(f"its forward pass fails with the transformed layers ({cause})") from None
        finally:
            self.train()

    def check_features(self, images: Tensor, features: Tensor) -> None:
        """Raise `UserError` if the `features` of `images`, computed in eval mode, are not the members'."""

    def are_members_independent(
        self, images: Tensor, features: Tensor, parameter_names: Iterable[str]
    ) -> bool:
        """Return whether the first member's rows of these parameters affect no other member's `features`."""
        parameters = {name: self.get_parameter(name).detach().clone() for name in parameter_names}
        for parameter in parameters.values():
            parameter[: len(parameter) // self.member_count] *= 1.1
        return torch.allclose(functional_call(self, parameters, images)[:, 1:], features[:, 1:], atol=0)

    def create_error(self, reason: str) -> UserError:
        return UserError(
            f"{type(self).__name__} in method.transforms cannot be applied to this backbone: {reason}. "
            "Use another backbone, or method=ensemble."
        )

    def find_layers(self) -> dict[str, Any]:
        """Return the backbone's `nn.Conv2d` and `nn.Linear` layers by name, in order of registration."""
        modules = self.backbone.named_modules()
        if not (
            layers := {name: layer for name, layer in modules if isinstance(layer, nn.Conv2d | nn.Linear)}
        ):
            raise self.create_error("it has no nn.Conv2d or nn.Linear layer")
        return layers


class MemberHeads(Head):
    """Applies head m to the features of member m: N × M × d → N × M × K.

    The output layer and the class embeddings are the first member's, as are the features of an OOD score.
    """

    def __init__(self, heads: Iterable[Head]) -> None:
        super().__init__()
        self.heads: Any = nn.ModuleList(heads)

    @property
    def output_layer(self) -> nn.Linear | None:
        return self.heads[0].output_layer

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        return self.heads[0].compute_output_inputs(features)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([head(part) for head, part in self._pair_members(features)], dim=1)

    def compute_training_logits(self, features: Tensor) -> Tensor:
        logits = [head.compute_training_logits(part) for head, part in self._pair_members(features)]
        return torch.stack(logits, dim=1)

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor | None:
        terms = [
            head.compute_regularizer(part, targets, context) for head, part in self._pair_members(features)
        ]
        present_terms = [term for term in terms if term is not None]
        return torch.stack(present_terms).mean() if present_terms else None

    def get_class_embeddings(self) -> Tensor | None:
        return self.heads[0].get_class_embeddings()

    def diagnose_collapse(self) -> str | None:
        return next(filter(None, (head.diagnose_collapse() for head in self.heads)), None)

    def _pair_members(self, features: Tensor) -> Iterable[tuple[Head, Tensor]]:
        return zip(self.heads, features.unbind(1), strict=True)


def find_member_backbone(backbone: nn.Module) -> MemberBackbone | None:
    """Return the `MemberBackbone` in `backbone`, including one that a later transform wrapped."""
    return next((module for module in backbone.modules() if isinstance(module, MemberBackbone)), None)
