"""Reads the tensors and class names of a checkpoint file. No code in the file is ever run."""

import json
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uq_bench.core.errors import UserError, format_truncated_list

STATE_DICT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")
"""In order of preference. Averaged weights come first, as in timm's `load_checkpoint`."""
CLASS_NAME_KEYS = ("class_to_idx", "idx_to_class", "classes", "class_names", "label2id", "id2label")
LEGACY_MAGIC_NUMBER = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
READ_ERRORS = (
    UnpicklingError,
    SafetensorError,
    struct.error,
    RuntimeError,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: Mapping[str, Tensor]
    entry: str | None
    """The top-level key that holds `state`, if the file is not a bare state dict."""
    other_entries: list[str]
    """The top-level keys that hold other state dicts."""
    class_names: list[str] | None
    """The class names in the order of the head's outputs, if the file records them."""

    def get_input_channels(self) -> int | None:
        """Return 3 or 1, if a convolution has that many input channels. Depthwise kernels also have 1."""
        weights = [tensor for key, tensor in self.state.items() if key.endswith("weight")]
        return max({weight.shape[1] for weight in weights if weight.ndim == 4} & {1, 3}, default=None)


class _ObjectPlaceholder:
    """Replaces a class or function that the pickle names. Calling it returns an empty mapping."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _ArrayPlaceholder:
    """Replaces NumPy's constructors, whose pickled state is a tuple that a mapping rejects."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint(path: Path, weights_key: str | None = None) -> Checkpoint:
    """Read `path`. `weights_key` selects a top-level entry, or a prefix of the tensors' names."""
    content = _load_file(path)
    content = content if isinstance(content, Mapping) else {}
    entries = [key for key, value in content.items() if _is_state_dict(value)]
    candidates = [key for key in (weights_key, *STATE_DICT_KEYS) if key in entries] or entries
    if candidates is entries and len(entries) > 1:
        raise UserError(
            f"{path} holds several state dicts: {format_truncated_list(entries, 8)}. Set "
            "backbone.weights_key."
        )
    entry = next(iter(candidates), None)
    state = content if entry is None else content[entry]
    if not _is_state_dict(state):
        raise UserError(f"{path} holds no state dict. Save one: torch.save(model.state_dict(), path).")
    if weights_key not in (None, entry):
        prefixes = dict.fromkeys(key.partition(".")[0] for key in state)
        state = {key: value for key, value in state.items() if key.startswith(f"{weights_key}.")}
        if not state:
            raise UserError(
                f"backbone.weights_key={weights_key} is not an entry or key prefix of {path}, "
                f"which has {format_truncated_list([*entries, *prefixes], 8)}."
            )
    other_entries = [key for key in entries if key != entry]
    return Checkpoint(path, state, entry, other_entries, _find_class_names(content))


def _load_file(path: Path) -> object:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Set backbone.weights to a .safetensors or PyTorch file.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                metadata = {key: _parse_json(text) for key, text in (file.metadata() or {}).items()}
                return metadata | {"state_dict": {key: file.get_tensor(key) for key in file.keys()}}  # noqa: SIM118
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with torch.serialization.safe_globals(
            [(_ArrayPlaceholder if name.startswith("numpy") else _ObjectPlaceholder, name) for name in names]
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except READ_ERRORS:
        raise UserError(_explain_read_error(path)) from None


def _explain_read_error(path: Path) -> str:
    with path.open("rb") as file:
        header = file.read(64)
    if header.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the weights. Fetch them with: git lfs pull"
    if LEGACY_MAGIC_NUMBER in header:
        return (
            f"{path} is in the legacy format of PyTorch before 1.6, and cannot be read without the risk of "
            'running code from it. If you trust the file, convert it: python -c "import torch; '
            f"torch.save(torch.load({str(path)!r}, 'cpu', weights_only=False), 'converted.pt')\""
        )
    return (
        f"{path} is damaged, is not a PyTorch checkpoint, or contains Python objects that could run code "
        "when loaded. Save only the weights: torch.save(model.state_dict(), path)."
    )


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _is_state_dict(content: object) -> bool:
    return (
        isinstance(content, Mapping)
        and bool(content)
        and all(isinstance(key, str) and torch.is_tensor(value) for key, value in content.items())
    )


def _find_class_names(content: Mapping[Any, Any]) -> list[str] | None:
    sections = [content, *(value for value in content.values() if isinstance(value, Mapping))]
    for key in CLASS_NAME_KEYS:
        for section in sections:
            names = section.get(key)
            if isinstance(names, Mapping):
                is_inverse = key in ("class_to_idx", "label2id")
                pairs = zip(names.values(), names, strict=True) if is_inverse else names.items()
                names_by_index = {str(index): name for index, name in pairs}
                names = [names_by_index.get(str(index)) for index in range(len(names))]
            if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
                return list(names)
    return None
