"""Our methods and objectives in torch-uncertainty, on our ResNet-20 and with our default options."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch_uncertainty.losses import DECLoss, FocalLoss
from torch_uncertainty.methods import SWAG, CheckpointCollector
from torch_uncertainty.models.classification import batched_resnet, mimo_resnet, packed_resnet
from torch_uncertainty.optim import SGHMC
from torch_uncertainty.transforms import MIMOBatchFormat, RepeatTarget
from torchvision.transforms.v2 import Lambda

from benchmarks.inputs import CLASS_COUNT, SHAPE
from uq_bench.networks.backbones.resnet import PaddedShortcut, initialise_convolutions
from uq_bench.networks.transforms.packed_ensemble import PackedShortcut


@dataclass(frozen=True)
class Variant:
    transform_model: Callable[[nn.Sequential], nn.Module] = lambda model: model
    routine_options: dict[str, Any] = field(default_factory=dict)
    create_optimizer: Callable[..., torch.optim.Optimizer] | None = None
    """None selects SGD."""


def create_ensemble(
    create_model: Any,
    member_count: int,
    format_batch: nn.Module,
    create_shortcut: Callable[[int, int], nn.Module] = PaddedShortcut,
    **options: Any,
) -> Variant:
    """Use the peer's own ResNet-20, with our parameter-free shortcuts and our initialisation."""

    def replace_model(_: nn.Module) -> nn.Module:
        model = create_model(
            SHAPE[0], CLASS_COUNT, 20, member_count, conv_bias=False, style="cifar", **options
        )
        model.layer2[0].shortcut, model.layer3[0].shortcut = create_shortcut(16, 2), create_shortcut(32, 2)
        initialise_convolutions(model)
        return model

    return Variant(replace_model, {"is_ensemble": True, "format_batch_fn": format_batch})


def add_channel_dropout(model: nn.Sequential) -> nn.Module:
    for module in [module for module in model.modules() if hasattr(module, "relu")]:
        module.relu = nn.Sequential(module.relu, nn.Dropout2d(0.1))
    return model


def create_mixup(kind: str, alpha: float) -> Variant:
    return Variant(
        routine_options={"mixup_params": {"mixtype": kind, "mixup_alpha": alpha, "isobatch": True}}
    )


VARIANTS = {
    "vanilla": Variant(),
    "batch_ensemble": create_ensemble(batched_resnet, 4, RepeatTarget(4), repeat_strategy="legacy"),
    "packed_ensemble": create_ensemble(
        packed_resnet,
        4,
        RepeatTarget(4),
        lambda width, stride: PackedShortcut(width // 2, stride, 4),
        alpha=2,
        gamma=1,
    ),
    "mimo": create_ensemble(mimo_resnet, 3, MIMOBatchFormat(3, rho=0.6)),
    "snapshot_ensemble": Variant(CheckpointCollector),
    # With num_estimators=0, it collects the moments and draws no weight samples, as our training does.
    "swag": Variant(partial(SWAG, cycle_start=0, cycle_length=1, num_estimators=0)),
    "sghmc": Variant(CheckpointCollector, create_optimizer=partial(SGHMC, friction=0.1)),
    "evidential": Variant(
        lambda model: model.append(Lambda(torch.exp)),
        {"loss": DECLoss(reg_weight=1 / CLASS_COUNT, loss_type="digamma")},
    ),
    "mc_dropout": Variant(add_channel_dropout),
    "label_smoothing": Variant(routine_options={"loss": nn.CrossEntropyLoss(label_smoothing=0.1)}),
    "focal": Variant(routine_options={"loss": FocalLoss(gamma=3)}),
    "mixup": create_mixup("mixup", 0.2),
    "regmixup": create_mixup("regmixup", 20),
}
