"""Jobs that are timed as entire processes, with their imports and start-up."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from benchmarks.inputs import PHOTO_COUNT
from benchmarks.jobs.startup import run_python
from benchmarks.trial import WORKER_COUNT, Answer, Trial
from benchmarks.workers import Side, Workers


def time_job(trial: Trial, job: str, **options: Any) -> Answer:
    """Time a new process of this environment that runs the function `job` of `benchmarks.jobs`."""
    with trial.measure_time(), closing(Workers(trial.inputs, torch.get_num_threads())) as workers:
        return workers.measure(Side(job), options, trial.device).answer


def time_cifar_sweep(trial: Trial, epochs: int, settings: Sequence[str]) -> None:
    _time_command(trial, trial.inputs / "data", "-m", "dataset=cifar10", f"recipe.epochs={epochs}", *settings)


def time_streaming(trial: Trial, images: int) -> None:
    settings = ["dataset=imagenet", "recipe.epochs=1", "recipe.milestones=[]", "dataset.val_size=0"]
    _time_command(trial, _link_photos(trial, images), *settings)


def time_image_folder(trial: Trial, images: int) -> None:
    directory = _link_photos(trial, images) / "imagenet" / "train"
    with trial.measure_time():
        program = Path(__file__).with_name("image_folder.py")
        run_python(trial, "-P", str(program), str(directory), trial.device, str(WORKER_COUNT), check=True)


def _time_command(trial: Trial, data_directory: Path, *arguments: str) -> None:
    settings = [f"paths.data={data_directory}", "download=false", "suite=test", f"workers={WORKER_COUNT}"]
    with trial.measure_time():
        run_python(
            trial, "-m", "uq_bench", *arguments, *settings, f"trainer.accelerator={trial.device}", check=True
        )


def _link_photos(trial: Trial, image_count: int) -> Path:
    """Return a data directory whose ImageNet has `image_count` links to one photograph per class."""
    photos = sorted((trial.inputs / "data" / "imagenet" / "val").glob("*/*"))[: min(PHOTO_COUNT, image_count)]
    for label, photo in enumerate(photos):
        train, val = (trial.directory / "imagenet" / part / f"n{label:08d}" for part in ("train", "val"))
        for directory in (train, val):
            directory.mkdir(parents=True)
        source = shutil.copy(photo, val)
        for index in range(label, image_count, len(photos)):
            (train / f"{index}{photo.suffix}").hardlink_to(source)
    return trial.directory
