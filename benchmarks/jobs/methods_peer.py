"""The job of `methods_ours`, in torch-uncertainty.

As `post_processing`, a method would cost two passes and get no OOD metric, so each is the routine's model.
"""

from functools import partial
from typing import Any

from lightning import LightningDataModule
from torch import Tensor, nn
from torch_uncertainty import TUTrainer
from torch_uncertainty.methods import mc_dropout
from torch_uncertainty.post_processing import TemperatureScaler
from torch_uncertainty.routines import ClassificationRoutine

from benchmarks.inputs import (
    CHECK_SIZE,
    CLASS_COUNT,
    DROPOUT,
    DROPOUT_SAMPLES,
    create_loader,
    load_evaluation_splits,
    load_trained_model,
)
from benchmarks.jobs.laplace_peer import create_laplace
from benchmarks.trial import Answer, Trial

QUIET_OPTIONS = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


class LaplaceLogits(nn.Module):
    """Replaces torch-uncertainty's `LaplaceApprox`, which cannot select the faster backend."""

    def __init__(self, model: nn.Module, train: Any) -> None:
        super().__init__()
        self.laplace = create_laplace(model, "last_layer")
        self.laplace.fit(train)
        self.laplace.optimize_prior_precision("glm", prior_structure="scalar")

    def forward(self, images: Tensor) -> Tensor:
        return self.laplace(images).log()


class TestDataModule(LightningDataModule):
    shift_severity = 1

    def __init__(self, loaders: list[Any]) -> None:
        super().__init__()
        self.loaders = loaders

    def test_dataloader(self) -> list[Any]:
        return self.loaders


def time_four_methods(trial: Trial, batch: int, **counts: int) -> Answer:
    model, splits = load_trained_model(trial, DROPOUT), load_evaluation_splits(trial, **counts)
    model.backbone.requires_grad_(False)
    train, val, *test_loaders = (create_loader(*split, batch) for split in splits)
    evaluate_model = partial(_evaluate_model, trial.device)
    evaluate_model(
        model,
        [create_loader(images[:CHECK_SIZE], labels[:CHECK_SIZE], batch) for images, labels in splits[2:]],
    )
    with trial.measure_time():
        scaler = TemperatureScaler(model=model, device=trial.device)
        scaler.fit(val, progress=False)
        results = [
            evaluate_model(module, test_loaders) for module in (model, scaler, LaplaceLogits(model, train))
        ]
        dropout_model = mc_dropout(model, DROPOUT_SAMPLES, last_layer=True, on_batch=False)
        results.append(evaluate_model(dropout_model, test_loaders, is_ensemble=True))
    names = {"NLL": "test/cls/NLL", "AUROC": "ood/AUROC", "shifted accuracy": "shift/cls/Acc"}
    return {name: [result[peer_name] for result in results] for name, peer_name in names.items()}


def _evaluate_model(device: str, model: nn.Module, loaders: list[Any], **options: bool) -> dict[str, float]:
    routine = ClassificationRoutine(model, CLASS_COUNT, eval_ood=True, eval_shift=True, **options)
    trainer = TUTrainer(device, devices=1, **QUIET_OPTIONS)
    metrics = trainer.test(routine, datamodule=TestDataModule(loaders), verbose=False)[0]
    model.to(device)  # Lightning has moved it to the CPU
    return dict(metrics)
