"""Compiles the parts of a step that all networks of a sweep share, so that each is compiled once."""

from collections import Counter
from collections.abc import Iterator

import torch
from torch import nn

from uq_bench.training.step import TrainingStep

MIN_STEP_COUNT = 10_000
"""With `trainer.compile=auto`, a shorter training would not earn back the compilation."""
RECOMPILE_LIMIT = 256


def compile_step(step: TrainingStep) -> None:
    """Compile the augmentation, and each repeated block of the backbone. No state-dict key changes."""
    counts = Counter(type(module) for module in step.network.backbone.modules())
    for block in _find_repeated_blocks(step.network.backbone, counts):
        block.compile(dynamic=False)
    step.augment = torch.compile(step.augment, dynamic=False)


def _find_repeated_blocks(module: nn.Module, counts: Counter[type[nn.Module]]) -> Iterator[nn.Module]:
    for child in module.children():
        is_container = isinstance(child, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        if counts[type(child)] > 1 and not is_container and list(child.children()):
            yield child
        else:
            yield from _find_repeated_blocks(child, counts)
