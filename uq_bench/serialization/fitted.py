"""The predictor that `fit` and `load` return, and that every run saves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningModule
from safetensors.torch import save
from torch import Tensor, nn

from uq_bench.core.digests import compute_file_digest
from uq_bench.core.errors import UserError
from uq_bench.core.files import write_output
from uq_bench.methods.batch import Batch
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.prediction import Prediction, concatenate_predictions
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.attack import compute_top_log_odds
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.postprocessing.abstention import Abstention
from uq_bench.postprocessing.calibrators.calibrator import Calibrator
from uq_bench.postprocessing.conformal import Conformal
from uq_bench.postprocessing.scores.score import OodScore
from uq_bench.serialization.export import check_closed_form, export_predictor
from uq_bench.serialization.manifest import (
    FITTED_FILE,
    WEIGHTS_FILE,
    NetworkSpec,
    PredictorManifest,
    check_predictor_directory,
)
from uq_bench.serialization.provenance import Provenance

MAX_BATCH_SIZE = 1024
"""Images per chunk in `forward`. Intermediate tensors take many times the memory of the result."""


class FittedPredictor(LightningModule):
    """Maps a batch of images to a `Prediction`: the method, calibrator, OOD scores, sets and decisions."""

    def __init__(
        self,
        description: PredictorManifest,
        method: Predictor,
        calibrator: Calibrator | None,
        scores: Mapping[str, OodScore],
        conformal: Conformal,
        abstention: Abstention,
    ) -> None:
        super().__init__()
        self.description, self.method, self.calibrator = description, method, calibrator
        self.scores, self.conformal, self.provenance = scores, conformal, Provenance()
        self.abstention = abstention
        self._registered = nn.ModuleList(scores.values())
        self.fingerprint = ""
        """The digest of all state that `predict` depends on except the OOD scores, for store keys."""
        self.eval()

    @property
    def components(self) -> dict[str, Fittable]:
        """The components in fitting order, keyed by their prefix in `fitted.safetensors`."""
        calibrator = {"calibrator": self.calibrator} if self.calibrator else {}
        return {
            "method": self.method,
            **calibrator,
            "conformal": self.conformal,
            **self.scores,
            "abstain": self.abstention,
        }

    @property
    def needs_calibration(self) -> bool:
        """Whether any component is fitted on calibration images, on which nothing else may be tuned."""
        return bool(self.conformal.names) or self.abstention.is_enabled

    @property
    def head_only(self) -> bool:
        return all(component.head_only for component in self.components.values())

    def list_modules(self, last: Fittable) -> list[str]:
        """Return the modules that define the components up to `last`, for the store's keys."""
        components = list(self.components.values())
        return [type(component).__module__ for component in components[: components.index(last) + 1]]

    @property
    def classes(self) -> list[str]:
        return self.description.classes

    @property
    def device(self) -> torch.device:
        return self.method.network.device

    def notes(self) -> list[str]:
        """Return the components' fit summaries and warnings, such as the selected prior precision."""
        return [note for component in self.components.values() for note in component.notes()]

    def forward(self, images: Tensor) -> Prediction:
        """Return the N × K probabilities, scores, conformal sets and decisions of a batch of N `images`."""
        if torch.compiler.is_exporting():  # chunking and validation would specialize the batch size
            members = self.method.networks
            load_features = cache(lambda index: members[index].extract_features(images))
            return self._predict_with_decisions(Batch(members, lambda: images, load_features))
        images, networks = torch.as_tensor(images), self.description.networks
        if isinstance(networks, NetworkSpec) and (
            images.shape[1:] != networks.shape or images.dtype != torch.float32
        ):
            raise UserError(
                f"This predictor takes float32 images in [0, 1] of the shape N × "
                f"{' × '.join(map(str, networks.shape))}, not {images.dtype} of {tuple(images.shape)}."
            )
        with use_evaluation_mode():
            batches = (
                Batch.from_images(self.method.networks, chunk) for chunk in images.split(MAX_BATCH_SIZE)
            )
            return concatenate_predictions(map(self._predict_with_decisions, batches), len(images))

    def predict_step(self, batch: Tensor | Sequence[Tensor], *_: int) -> Prediction:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def predict(self, batch: Batch, scores: Mapping[str, Tensor] | None = None) -> Prediction:
        """Run all components but `abstention`. Pass precomputed OOD `scores` to share them."""
        calibrated = self.predict_calibrated(batch)
        scores = self.compute_scores(batch) if scores is None else scores
        sets = self.conformal(calibrated.log_probs)
        return Prediction(calibrated.log_probs, {**calibrated.scores, **scores}, sets)

    def predict_calibrated(self, batch: Batch) -> Prediction:
        prediction = self.method.predict(batch)
        return self.calibrator(prediction, batch) if self.calibrator else prediction

    def compute_scores(self, batch: Batch) -> dict[str, Tensor]:
        return {name: score(batch) for name, score in self.scores.items()}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def save(self, folder: str | Path) -> None:
        """Write the files that `uq_bench.load` reads to the directory `folder`. No code is saved."""
        folder = Path(folder).expanduser()
        check_predictor_directory(folder)
        fitted = {
            f"{prefix}/{name}": tensor
            for prefix, component in self._saved_components.items()
            for name, tensor in component.fitted.items()
        }
        files = {WEIGHTS_FILE: self.method.members.state_dict(), FITTED_FILE: fitted}
        checksums = {name: _write_tensors(folder / name, tensors) for name, tensors in files.items()}
        self.description.model_copy(update={"checksums": checksums}).write(folder)

    def restore_state(self, fitted: Mapping[str, Tensor]) -> None:
        """Restore each component's state from the tensors that `save` wrote."""
        for prefix, component in self._saved_components.items():
            keys = [key for key in fitted if key.startswith(f"{prefix}/")]
            component.keep({key.partition("/")[2]: fitted[key] for key in keys})
        self.to(self.device)

    def export(self, path: str | Path, example: Tensor | None = None) -> None:
        """Write an ONNX model if `path` ends in `.onnx`, and otherwise a `torch.export` program.

        Both run without uq_bench. `example` is a batch of inputs, needed only if `fit` had no loader.
        """
        check_closed_form(self.components, self.description.cell.method)
        example = self.method.network.create_dummy_input(1) if example is None else example.to(self.device)
        export_predictor(self, self.description, example, Path(path).expanduser())

    def _predict_with_decisions(self, batch: Batch) -> Prediction:
        prediction = self.predict(batch)
        if not self.abstention.is_enabled:
            return prediction
        log_odds = compute_top_log_odds(prediction.log_probs.double())
        return replace(prediction, **self.abstention(log_odds, prediction.scores))

    @property
    def _saved_components(self) -> dict[str, Any]:
        return self.components | {"provenance": self.provenance}


def _write_tensors(path: Path, tensors: Mapping[str, Any]) -> str:
    """Write `tensors` to `path`, and return the file's digest.

    They are copied, because safetensors rejects tied and channels-last weights.
    """
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
        if isinstance(tensor, Tensor)
    }
    with write_output(path) as partial:
        partial.write_bytes(save(copies))
    return compute_file_digest(path)
