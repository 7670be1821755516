"""All 15 corruptions at all 5 severities. Each is timed separately, and compared with its fastest peer.

The peers have only the parameters for large images, and torch-uncertainty's differ from the published ones.
So the compared output is the mean absolute pixel change under those parameters, against imagecorruptions.
Two corruptions are excluded: our frost is procedural, and its elastic transform is not the published one.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from benchmarks.inputs import load_images, load_pixels
from benchmarks.trial import Answer, Trial
from uq_bench.data.corruptions.filters import to_uint8
from uq_bench.data.corruptions.registry import CORRUPTION_NAMES, CORRUPTIONS, SEVERITIES, corrupt_images

HIGH_VARIANCE_KINDS = ["motion_blur", "snow", "fog"]
"""One random value, such as an angle, affects the entire image, so their means vary between runs."""
COMPARED_KINDS = {
    "mean change": [
        kind for kind in CORRUPTION_NAMES if kind not in ("frost", "elastic_transform", *HIGH_VARIANCE_KINDS)
    ],
    "mean change by chance": HIGH_VARIANCE_KINDS,
}
COMPARED_SEVERITY = 3


def time_ours(trial: Trial, source: str, images: int) -> Answer:
    batch, rng = load_images(trial, source, images)[0], np.random.default_rng(0)
    _time_corruptions(
        trial, lambda kind, severity, count: corrupt_images(batch[:count], kind, severity, rng), images
    )

    def compute_mean_change(kind: str) -> float:
        strength = CORRUPTIONS[kind].get_arguments(COMPARED_SEVERITY, 224)
        return (to_uint8(CORRUPTIONS[kind].apply(batch, rng, *strength)) / 255 - batch).abs().mean().item()

    return {name: [*map(compute_mean_change, kinds)] for name, kinds in COMPARED_KINDS.items()}


def time_torch_uncertainty(trial: Trial, source: str, images: int) -> None:
    batch = load_images(trial, source, images)[0].contiguous()
    classes = import_module("torch_uncertainty.transforms.corruption").corruption_transforms
    transforms = {
        (kind, severity): transform_class(severity)
        for kind, transform_class in zip(CORRUPTION_NAMES, classes, strict=True)
        for severity in SEVERITIES
    }

    def apply(kind: str, severity: int, count: int) -> Any:
        transform = transforms[kind, severity]
        is_batchable = getattr(transform, "batchable", False)
        return transform(batch[:count]) if is_batchable else [transform(image) for image in batch[:count]]

    with torch.no_grad():
        _time_corruptions(trial, apply, images)


def time_imagecorruptions(trial: Trial, source: str, images: int) -> Answer:
    batch, peer = load_pixels(trial, source, images)[0], import_module("imagecorruptions")
    corrupted = {}

    def apply(kind: str, severity: int, count: int) -> None:
        corrupted[kind, severity] = [peer.corrupt(image, severity, kind) for image in batch[:count]]

    def compute_mean_change(kind: str) -> float:
        return np.abs(np.array(corrupted[kind, COMPARED_SEVERITY], float) - batch).mean() / 255

    _time_corruptions(trial, apply, images)
    return {name: [*map(compute_mean_change, kinds)] for name, kinds in COMPARED_KINDS.items()}


def _time_corruptions(trial: Trial, apply: Callable[[str, int, int], object], images: int) -> None:
    for kind in CORRUPTION_NAMES:
        apply(kind, 1, 1)
        with trial.measure_time(kind):
            for severity in SEVERITIES:
                apply(kind, severity, images)
