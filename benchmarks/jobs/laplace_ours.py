"""Laplace approximations through `uq_bench.fit`. Each job has a counterpart in `laplace_peer`."""

from typing import Any

import torch

from benchmarks.inputs import CHECK_SIZE, create_loader, create_wide_head, load_normalized, load_trained_model
from benchmarks.trial import Answer, Trial
from uq_bench import fit

BATCH_SIZE = 256


def time_last_layer(trial: Trial, train: int, test: int, val: int = 0) -> Answer:
    model, (images, labels) = load_trained_model(trial), load_normalized(trial, "cifar10-test", test)
    train_loader = create_loader(*load_normalized(trial, "cifar10-train", train), BATCH_SIZE)
    val_loader = create_loader(*load_normalized(trial, "cifar10-test", -val), BATCH_SIZE) if val else None
    fit("llla", model, [(images[:CHECK_SIZE], labels[:CHECK_SIZE])], prior_precision=1.0)(images[:CHECK_SIZE])
    with trial.measure_time():
        prior = "val_nll" if val else "marglik"
        probs = fit("llla", model, train_loader, val_loader, prior_precision=prior)(images).probs
    return {"confidence": probs.amax(1).tolist()}


def time_head_fit(trial: Trial, images: int) -> Answer:
    model, features, labels = create_wide_head(trial, images)
    reference = fit("llla", model, [(features[:CHECK_SIZE], labels[:CHECK_SIZE])], prior_precision=1.0)
    with trial.measure_time():
        fit("llla", model, create_loader(features, labels, BATCH_SIZE), prior_precision=1.0)
    return {"log det": _compute_log_determinants(reference)}


def time_head_predict(trial: Trial, images: int) -> Answer:
    model, features, labels = create_wide_head(trial, images)
    predictor = fit("llla", model, [(features[:CHECK_SIZE], labels[:CHECK_SIZE])], prior_precision=1.0)
    with trial.measure_time():
        probs = predictor(features).probs
    return {"log probs": probs[0].log().tolist()}


def time_all_layer_fit(trial: Trial, train: int, structure: str) -> Answer:
    model, (images, labels) = load_trained_model(trial), load_normalized(trial, "cifar10-train", train)
    method = {"kron": "kfla", "diag": "dla"}[structure]
    test_batch = load_normalized(trial, "cifar10-test", CHECK_SIZE)
    reference: Any = fit(method, model, [test_batch], prior_precision=1.0, fisher="exact")
    with trial.measure_time():
        fit(method, model, create_loader(images, labels, BATCH_SIZE), prior_precision=1.0)
    convolutions = [isinstance(layer.module, torch.nn.Conv2d) for layer in reference.method.layers]
    return {"log det": torch.tensor(_compute_log_determinants(reference))[convolutions].tolist()}


def time_all_layer_predict(trial: Trial, test: int, passes: int, prior: float) -> Answer:
    images, train = (
        load_normalized(trial, "cifar10-test", test)[0],
        [load_normalized(trial, "cifar10-train", CHECK_SIZE)],
    )
    predictor = fit("kfla", load_trained_model(trial), train, prior_precision=prior, samples=passes)
    with trial.measure_time():
        probs = predictor(images).probs
    return {"mean confidence": probs.amax(1).mean().item()}


def _compute_log_determinants(predictor: Any) -> list[float]:
    """Return log det(H + I) for each layer."""
    return [
        curvature.compute_precision(torch.ones(())).double().log().sum().item()
        for curvature in predictor.method.get_curvatures()
    ]
