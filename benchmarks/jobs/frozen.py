"""Heads on a frozen DINOv2: a sweep, a linear probe without stored features, and one bare pass."""

from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel

from benchmarks.inputs import CLASS_COUNT, DINOV2, load_normalized, load_pixels
from benchmarks.jobs.commands import run_sweep
from benchmarks.passes import count_passes
from benchmarks.trial import Answer, Trial

BATCH_SIZE, MAX_TIMED_IMAGES = 8, 96
"""The loops are timed on at most `MAX_TIMED_IMAGES`, and scaled up."""
SWEEP = (
    *("-m", "method=vanilla,temperature,llla,ll_dropout,fvvc", "seed=0,1,2", "suite=test"),
    *("backbone=hf", f"backbone.name={DINOV2}", "backbone.freeze=true", "dataset=manifest"),
)


def time_sweep(trial: Trial, train: int, test: int) -> Answer:
    """Time the whole command, from image files to the report."""
    rows = []
    for split, count in {"train": train, "test": test}.items():
        for index, (pixels, label) in enumerate(
            zip(*load_pixels(trial, f"cifar10-{split}", count), strict=True)
        ):
            Image.fromarray(pixels).save(path := trial.directory / f"{split}{index}.png")
            rows.append({"path": path.name, "label": f"class{label}", "split": split})
    pd.DataFrame(rows).to_csv(manifest := trial.directory / "manifest.csv", index=False)
    with count_passes() as passes, trial.measure_time():
        run_sweep(trial, "sweep", *SWEEP, f"dataset.root={manifest}")
    return {"backbone passes an image": passes.count / len(rows)}


def time_linear_probe(trial: Trial, train: int, test: int, epochs: int) -> None:
    """Time one probe with one seed: `epochs` passes over the training images, and one over the test set."""
    model, batches = _load_model_and_batches(trial, train)
    head = nn.Linear(model.config.hidden_size, CLASS_COUNT)
    optimizer = torch.optim.AdamW(head.parameters())
    with trial.measure_time(weight=(epochs * train + test) / min(train, MAX_TIMED_IMAGES)):
        for images, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(head(model(images).pooler_output), labels).backward()
            optimizer.step()


@torch.inference_mode()
def time_forward(trial: Trial, train: int, test: int) -> None:
    model, batches = _load_model_and_batches(trial, train + test)
    with trial.measure_time(weight=max((train + test) / MAX_TIMED_IMAGES, 1)):
        for images, _ in batches:
            model(images)


def _load_model_and_batches(trial: Trial, count: int) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
    """Return the frozen model after a warm-up, and batches at its input size."""
    model = AutoModel.from_pretrained(DINOV2).eval().requires_grad_(False)
    images, labels = load_normalized(trial, "cifar10-train", min(count, MAX_TIMED_IMAGES))
    images = F.interpolate(images, 224, mode="bicubic")
    model(images[:1])
    return model, list(zip(images.split(BATCH_SIZE), labels.split(BATCH_SIZE), strict=True))
