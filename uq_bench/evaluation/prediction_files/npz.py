"""Reads predictions from NPZ: `logits` or `probs`, `labels`, and optionally `split`, `classes`, `files`."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.evaluation.prediction_files.classes import create_classes, list_index_names
from uq_bench.evaluation.prediction_files.columns import IMAGE_NAME_HEADERS
from uq_bench.evaluation.prediction_files.predictions import TEST, Predictions

KINDS = {"logits": "logits", "probs": "probs", "probabilities": "probs", "predictions": None}
ARRAY_NAMES = (*KINDS, "labels", "split", "classes")
PIXEL_ARRAYS = ("image", "img")
IMAGE_NAME_ARRAYS = [
    name + end for name in IMAGE_NAME_HEADERS if name not in PIXEL_ARRAYS for end in ("s", "")
]


def read_npz(path: Path) -> Predictions:
    try:
        with np.load(path) as file:
            arrays = {name: np.asarray(file[name]) for name in file if name in ARRAY_NAMES}
            listing = format_truncated_list(file, 8)
            image_names = []
            for name in (name for name in IMAGE_NAME_ARRAYS if name in file):
                with suppress(ValueError):  # an object array, which only pickle could load
                    image_names.append(np.asarray(file[name]))
    except (ValueError, BadZipFile, ZlibError, EOFError) as error:
        raise UserError(
            f"Cannot read it ({error}). Save numbers and np.str_ arrays, with np.savez."
        ) from None
    names = [name for name in KINDS if name in arrays]
    if len(names) != 1 or "labels" not in arrays:
        raise UserError(f"It needs the array labels, and one of logits and probs. It has: {listing}.")
    values = arrays[names[0]]
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiu":
        raise UserError(f"{names[0]} must be numbers, rows × classes, not {values.dtype} of {values.shape}.")
    values = values.reshape(len(values), -1)

    def read_texts(name: str, default: list[str]) -> list[str]:
        array = np.asarray(arrays.get(name, default))
        if array.size != len(default):
            raise UserError(f"{name} has the shape {array.shape}, but {len(default)} values are needed.")
        return _convert_to_texts(array)

    classes = read_texts("classes", list_index_names(values.shape[1]))
    return Predictions(
        values=values,
        kind=KINDS[names[0]],
        classes=create_classes(classes),
        labels=read_texts("labels", [""] * len(values)),
        splits=read_texts("split", [TEST] * len(values)),
        image_name_columns=[_convert_to_texts(array) for array in image_names if array.size == len(values)],
        locate_row=lambda row: f"Row {row} (from 0)",
        headers=classes,
        may_have_other_columns=False,
        may_be_ranked="classes" not in arrays and values.shape[1] > 2,
    )


def _convert_to_texts(array: np.ndarray) -> list[str]:
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "replace")
    array = array.astype(int) if array.dtype == bool else array
    return [str(value).strip() for value in array.ravel().tolist()]
