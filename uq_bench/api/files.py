"""`uq-bench predict` and `uq-bench export`: the commands that use a saved predictor."""

import sys
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import torch

from uq_bench.config.components import import_target
from uq_bench.core.errors import UserError
from uq_bench.core.files import check_replaceable
from uq_bench.data.sources.class_directories import iterate_image_paths
from uq_bench.data.sources.streaming import ImageFiles
from uq_bench.data.splits import to_images
from uq_bench.methods.prediction import Prediction
from uq_bench.report.results import write_file
from uq_bench.report.tables import format_csv
from uq_bench.serialization.loading import load
from uq_bench.serialization.manifest import NetworkSpec

MAX_WORKERS = 8


def predict_files(
    model: Path, inputs: Sequence[Path], output_path: Path | None, device: str, user_targets: Sequence[str]
) -> None:
    """Write one CSV row for each image, or nothing if any image is unreadable.

    Args:
        model: The directory of a run or a saved predictor.
        inputs: Image files, or directories to search recursively.
        output_path: None selects standard output.
        user_targets: Import paths of the user-defined components that the predictor needs.
    """
    check_replaceable([output_path] if output_path else [], "--out")
    paths = [path for input_path in inputs for path in _list_images(input_path)]
    predictor = load(model, own=[import_target(target) for target in user_targets])
    networks = predictor.description.networks
    if not isinstance(networks, NetworkSpec) or networks.framing is None:
        raise UserError(f"{model} classifies 2D points, not image files. Use uq_bench.load in Python.")
    try:
        predictor.to(torch.device(device))
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"--device {device}: {str(error).splitlines()[0]}") from None

    files = ImageFiles(paths, networks.framing, min(torch.get_num_threads(), MAX_WORKERS))
    rows = [
        row
        for pixels in files.decode_all("Predicting")
        for row in _to_rows(predictor(to_images(torch.from_numpy(pixels))), predictor.classes)
    ]
    body = [[str(path), *row.values()] for path, row in zip(paths, rows, strict=True)]
    text = format_csv([["file", *rows[0]], *body])
    if output_path:
        write_file(output_path, text)
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))


def export_file(model: Path, output_path: Path, user_targets: Sequence[str]) -> None:
    """Export the predictor in the directory `model`. The suffix of `output_path` selects the format."""
    load(model, own=[import_target(target) for target in user_targets]).export(output_path)


def _list_images(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"There is no file or directory {path}.")
    if not (paths := list(iterate_image_paths(path)) if path.is_dir() else [path]):
        raise UserError(f"{path} contains no images.")
    return paths


def _to_rows(prediction: Prediction, classes: Sequence[str]) -> Iterator[dict[str, object]]:
    confidence, predicted = prediction.probs.max(1)
    scores = dict(prediction.scores)
    uncertainty = {"uncertainty": scores.pop("entropy")} if "entropy" in scores else {}
    numeric_columns = {"confidence": confidence} | uncertainty | scores
    columns: dict[str, list[object]] = {"class": [classes[label] for label in predicted.tolist()]}
    columns |= {
        name: [float(f"{value:.7g}") for value in values.tolist()] for name, values in numeric_columns.items()
    }
    for name, sets in prediction.sets.items():
        columns[f"set/{name}"] = ["|".join(compress(classes, members)) for members in sets.tolist()]
    columns |= {name: mask.tolist() for name, mask in prediction.decisions.items()}
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
