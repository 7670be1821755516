"""LeNet on Fashion-MNIST, with `size` test and OOD images, twice that to train and a fifth to tune."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image
from torch import nn

import uq_bench
from benchmarks.inputs import CLASS_COUNT, create_loader, load_images, load_pixels
from benchmarks.jobs.commands import run_command, run_sweep
from benchmarks.passes import count_passes
from benchmarks.trial import Answer, Trial
from uq_bench.networks.backbones.lenet import LeNet

HIDDEN_SIZE = 1024
TRAINED_MEMBERS = {"ensemble": 5}


def time_sweep(trial: Trial, size: int, settings: list[str]) -> Answer:
    """Time a sweep with an empty store, including dataset reading and one epoch of training."""
    with _measure_passes(trial) as answer:
        _run_sweep(trial, size, *settings)
    return answer


def time_subcommand(trial: Trial, size: int, name: str) -> Answer:
    """Time the subcommand `name` on the outputs of an `llla` run."""
    _run_sweep(trial, size, "method=llla")
    images, labels = load_pixels(trial, "fashion_mnist-test", size)
    out, files, scores = trial.directory / "out", trial.directory / "images", trial.directory / "scores.npz"
    files.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(files / f"{index}.png")
    np.savez(scores, logits=np.random.default_rng(0).normal(size=(size, CLASS_COUNT)), labels=labels)
    arguments: dict[str, list[object]] = {
        "report": [out],
        "predict": [out, files, "--out", trial.directory / "classes.csv"],
        "score": [scores, "--out", trial.directory / "scored"],
    }
    with _measure_passes(trial) as answer:
        if name in arguments:
            run_command(name, *arguments[name])
        elif name in ("list", "prune"):
            run_command("store", name, trial.directory / "store")
        else:
            _run_sweep(trial, size, "method=llla", f"--{name}")
    return answer


def time_api(trial: Trial, size: int, method: str) -> Answer:
    """Time `fit`, `evaluate`, `save` and `load`."""
    counts = {"fashion_mnist-train": 2 * size, "fashion_mnist-test": size, "mnist-test": size}
    train, test, ood = (create_loader(*load_images(trial, *part), 128) for part in counts.items())
    val = create_loader(*load_images(trial, "fashion_mnist-train", -(size // 5)), 128)
    models = [_train_model(train, seed) for seed in range(TRAINED_MEMBERS.get(method, 1))]
    with _measure_passes(trial) as answer:
        predictor = uq_bench.fit(method, models, train, val)
        uq_bench.evaluate(predictor, test, {"mnist": ood})
        predictor.save(trial.directory)
        uq_bench.load(trial.directory, model=models)
    return answer


@torch.inference_mode()
def time_forward(trial: Trial, size: int) -> Answer:
    model, images = _create_model().eval(), load_images(trial, "fashion_mnist-test", size)[0]
    model(images[:128])
    with trial.measure_time():
        for batch in images.split(128):
            model(batch)
    return {"passes": size}


def _run_sweep(trial: Trial, size: int, *settings: str) -> None:
    sizes = {"train": 2 * size, "val": size // 5, "test": size}
    size_settings = [f"dataset.{part}_size={count}" for part, count in sizes.items()]
    suite = [f"suite.noise_size={size // 5}", f"suite.shift_size={size // 5}"]
    run_sweep(trial, "out", "dataset=fashion_mnist", "recipe.epochs=1", *size_settings, *suite, *settings)


@contextmanager
def _measure_passes(trial: Trial) -> Iterator[Answer]:
    answer: Answer = {}
    with count_passes() as passes, trial.measure_time():
        yield answer
    answer["passes"] = passes.count


def _create_model() -> nn.Module:
    model = nn.Sequential(
        LeNet((1, 28, 28), hidden=HIDDEN_SIZE), nn.Dropout(0.1), nn.Linear(HIDDEN_SIZE, CLASS_COUNT)
    )
    return model.to(memory_format=torch.channels_last)


def _train_model(train: torch.utils.data.DataLoader, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = _create_model()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _, (images, labels) in zip(range(4), train, strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model
