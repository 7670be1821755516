"""Exports a predictor with `torch.export` or to ONNX, as a map from a batch of any size to named tensors."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import torch
from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.core.files import adopt_outputs, check_replaceable, write_output
from uq_bench.methods.fittable import Fittable
from uq_bench.networks.inference import restore_precision
from uq_bench.serialization.manifest import PredictorManifest
from uq_bench.serialization.onnx_export import check_onnx_export, convert_to_onnx

OTHER_FORMAT_SUFFIX = re.compile(
    r"\.(ort|safetensors|ckpt|pkl|npz|torchscript|jit|ts|pt[el]|tflite|pb|h5|keras|engine|trt|plan"
    r"|mlmodel|mlpackage|xml|gguf)",
    re.IGNORECASE,
)
CLOSED_FORM_METHODS = (
    *("vanilla", "temperature", "ensemble", "batch_ensemble", "packed_ensemble", "mimo", "shallow_ensemble"),
    *("sngp", "ddu", "evidential", "fvvc_llla", "lvvc_llla", "llla", "isotropic"),
)
"""The built-in methods that `check_closed_form` suggests. `Fittable.closed_form` decides what is exported."""


class ExportWrapper(nn.Module):
    """Returns the fields of the predictor's `Prediction` as a dictionary."""

    def __init__(self, predictor: nn.Module) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        prediction = self.predictor(images)
        sets = {f"set/{name}": mask for name, mask in prediction.sets.items()}
        return {
            "probs": prediction.probs,
            "log_probs": prediction.log_probs,
            **prediction.scores,
            **sets,
            **prediction.decisions,
        }


def check_closed_form(components: Mapping[str, Fittable], method_name: str) -> None:
    """Raise `UserError` for the first of a predictor's `components` that does not declare `closed_form`."""
    for key, component in components.items():
        if component.closed_form:
            continue
        name = method_name if key == "method" else f"{type(component).__name__} ({key})"
        methods = f"{', '.join(CLOSED_FORM_METHODS)} (the last two with link=probit)"
        raise UserError(
            f"{name} samples predictions or weights, or needs gradients, so it can't be exported. Use save"
            + (f", or one of these methods: {methods}." if key == "method" else ".")
        )


def export_predictor(predictor: nn.Module, manifest: PredictorManifest, example: Tensor, path: Path) -> None:
    """Trace `predictor` on the first image of `example`, and write it with `manifest` to `path`."""
    if OTHER_FORMAT_SUFFIX.fullmatch(path.suffix):
        raise UserError(
            f"export writes a torch.export archive or an ONNX model, not the format that "
            f"'{path.suffix}' denotes. Use {path.with_suffix('.pt2')} or {path.with_suffix('.onnx')}."
        )
    if is_onnx := path.suffix.lower() == ".onnx":
        check_onnx_export(predictor)
    metadata = {PredictorManifest.file_name: manifest.model_dump_json()}
    adopt_outputs([path] if _is_exported_predictor(path) else [])
    check_replaceable([path])
    pair = torch.cat([example[:1], example[:1]])  # torch.export specializes a dimension of size 1
    predictor(pair)  # runs the validation that tracing skips
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        _match_legacy_tf32_flag(),
    ):
        # torch.export.save warns that channels-last weights may be serialized incorrectly.
        predictor = copy.deepcopy(predictor).to(memory_format=torch.contiguous_format)
        program = torch.export.export(
            ExportWrapper(predictor), (pair,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
        )
        onnx_model = convert_to_onnx(program, metadata) if is_onnx else None
    with write_output(path) as partial:
        if onnx_model:
            partial.write_bytes(onnx_model)
        else:
            torch.export.save(program, partial, extra_files=metadata)


@contextmanager
def _match_legacy_tf32_flag() -> Iterator[None]:
    """Match the operators' precision to `cudnn.allow_tf32`, or `torch.export` raises on reading that flag."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        for operator in (cudnn.conv, cudnn.rnn):
            stack.callback(restore_precision, operator, operator.fp32_precision)
            operator.fp32_precision = "tf32"
        try:
            _ = cudnn.allow_tf32
        except RuntimeError:  # the flag is false
            cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        yield


def _is_exported_predictor(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return any(name.endswith(f"/extra/{PredictorManifest.file_name}") for name in archive.namelist())
