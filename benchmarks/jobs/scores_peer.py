"""The job of `scores_ours`, with pytorch-ood's detectors and torch-uncertainty's calibrators."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_ood import detector
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F
from torch_uncertainty import post_processing

from benchmarks.inputs import (
    CHECK_SIZE,
    CLASS_COUNT,
    create_loader,
    load_evaluation_splits,
    load_trained_model,
)
from benchmarks.rows import SHARED_SCORES
from benchmarks.trial import Answer, Trial


def create_detectors(encoder: nn.Module, head: Any) -> dict[str, Any]:
    """Return the detectors by our names, with our default options."""
    model = nn.Sequential(encoder, head)
    maps = nn.Sequential(encoder, nn.Unflatten(1, (-1, 1, 1))), nn.Sequential(nn.Flatten(), head)
    return {
        "ash": detector.ASH(*maps),
        "energy": detector.EnergyBased(model),
        "fdbd": detector.fDBD(encoder, head),
        "gaussian_density": detector.GMM(encoder),
        "gen": detector.GEN(model),
        "knn": detector.KNN(encoder),
        "mahalanobis": detector.Mahalanobis(encoder),
        "max_logit": detector.MaxLogit(model),
        "nci": detector.NCI(encoder, head, alpha=1e-4),
        "nnguide": detector.NNGuide(encoder, head),
        "normalized_mahalanobis": detector.Mahalanobis(lambda images: F.normalize(encoder(images))),
        "react": detector.ReAct(*maps),
        "relative_mahalanobis": detector.RMD(encoder),
        "scale": detector.SCALE(*maps, percentile=0.85),
        "vim": detector.ViM(encoder, head.in_features // 2, head.weight, head.bias),
    }


def time_postprocessing(trial: Trial, batch: int, shares_features: bool, **counts: int) -> Answer:
    """With `shares_features`, extract the features once, and give each component only the head."""
    model, splits = load_trained_model(trial).requires_grad_(False), load_evaluation_splits(trial, **counts)
    encoder, head = model[0], model[-1]
    model(splits[0][0][:CHECK_SIZE])
    with trial.measure_time():
        if shares_features:
            splits = [(_predict(encoder, create_loader(*split, batch)), split[1]) for split in splits]
            encoder, batch = nn.Identity(), max(counts.values())
        train, val, *loaders = (create_loader(*split, batch) for split in splits)
        aurocs = {}
        for name, score in create_detectors(encoder, head).items():
            score.to(trial.device)
            if score.requires_fit:
                score.fit(train)
            test, ood, _ = (_predict(score, loader) for loader in loaders)
            aurocs[name] = roc_auc_score([0] * len(test) + [1] * len(ood), torch.cat([test, ood]))
        nlls = []
        for calibrator in _create_calibrators(nn.Sequential(encoder, head)):
            calibrator.fit(val, progress=False)
            test, *_ = [_predict(calibrator, loader) for loader in loaders]
            nlls.append(F.cross_entropy(test, splits[2][1]).item())
    return {"AUROC": [aurocs[name] for name in SHARED_SCORES], "NLL after temperature": nlls[0]}


def _create_calibrators(model: nn.Module) -> Sequence[Any]:
    return [
        post_processing.TemperatureScaler(model),
        post_processing.VectorScaler(CLASS_COUNT, model),
        post_processing.DirichletScaler(CLASS_COUNT, model),
        post_processing.IsotonicRegressionScaler(model),
    ]


@torch.no_grad()
def _predict(function: Any, loader: Any) -> Tensor:
    return torch.cat([function(images) for images, _ in loader])
