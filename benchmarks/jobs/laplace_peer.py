"""The jobs of `laplace_ours`, in laplace-torch."""

from typing import Any

import torch
from laplace import Laplace
from laplace.curvature import AsdlGGN
from torch import Tensor, nn

from benchmarks.inputs import CHECK_SIZE, create_loader, create_wide_head, load_normalized, load_trained_model
from benchmarks.trial import Answer, Trial


def create_laplace(model: nn.Module, weights: str, structure: str = "kron", **options: Any) -> Any:
    return Laplace(model, "classification", weights, structure, backend=AsdlGGN, **options)


def time_last_layer(trial: Trial, train: int, test: int, batch: int, val: int = 0) -> Answer:
    model, (images, labels) = load_trained_model(trial), load_normalized(trial, "cifar10-test", test)
    train_loader = create_loader(*load_normalized(trial, "cifar10-train", train), batch)
    val_loader = create_loader(*load_normalized(trial, "cifar10-test", -val), batch) if val else None
    model.backbone.requires_grad_(False)
    create_laplace(model, "last_layer").fit(create_loader(images[:CHECK_SIZE], labels[:CHECK_SIZE], batch))
    with trial.measure_time():
        laplace = create_laplace(model, "last_layer")
        laplace.fit(train_loader)
        method = "gridsearch" if val else "marglik"
        laplace.optimize_prior_precision("glm", method, prior_structure="scalar", val_loader=val_loader)
        probs = _predict_probs(laplace, images, batch)
    return {"confidence": probs.amax(1).tolist()}


def time_head_fit(trial: Trial, images: int, batch: int) -> Answer:
    """Extrapolate from one batch, counting the eigendecomposition once. A full fit takes minutes."""
    model, features, labels = create_wide_head(trial, max(batch, CHECK_SIZE))
    reference, laplace = _fit_head(model, features, labels), create_laplace(model, "last_layer")
    with trial.measure_time("fit", weight=images / batch):
        laplace.fit(create_loader(features[:batch], labels[:batch], batch))
    with trial.measure_time("fit", weight=1 - images / batch):
        laplace.H_facs.decompose()
    return {"log det": [_compute_log_determinant(values) for values in reference.H.eigenvalues]}


def time_head_predict(trial: Trial, images: int) -> Answer:
    """Time the prediction of one image, regardless of `images`."""
    model, features, labels = create_wide_head(trial, CHECK_SIZE)
    laplace = _fit_head(model, features, labels)
    with trial.measure_time():
        probs = _predict_probs(laplace, features[:1], 1)
    return {"log probs": probs[0].log().tolist()}


def time_all_layer_fit(trial: Trial, train: int, structure: str, batch: int) -> Answer:
    model, (images, labels) = (
        _load_all_layer_model(trial, structure),
        load_normalized(trial, "cifar10-train", train),
    )
    reference = create_laplace(model, "all", structure)
    reference.fit(create_loader(*load_normalized(trial, "cifar10-test", CHECK_SIZE), batch))
    with trial.measure_time():
        create_laplace(model, "all", structure, backend_kwargs={"stochastic": True}).fit(
            create_loader(images, labels, batch)
        )
    sizes = [weight.numel() for weight in reference.params]
    layers = (
        reference.H.eigenvalues if structure == "kron" else [[chunk] for chunk in reference.H.split(sizes)]
    )
    pairs = zip(layers, reference.params, strict=True)
    return {"log det": [_compute_log_determinant(values) for values, weight in pairs if weight.ndim == 4]}


def time_all_layer_predict(trial: Trial, test: int, passes: int, prior: float, batch: int) -> Answer:
    images, model = load_normalized(trial, "cifar10-test", test)[0], _load_all_layer_model(trial, "kron")
    laplace = create_laplace(model, "all", prior_precision=prior, backend_kwargs={"stochastic": True})
    laplace.fit(create_loader(*load_normalized(trial, "cifar10-train", CHECK_SIZE), batch))
    with trial.measure_time():
        probs = _predict_probs(laplace, images, batch, pred_type="nn", link_approx="mc", n_samples=passes)
    return {"mean confidence": probs.amax(1).mean().item()}


def _load_all_layer_model(trial: Trial, structure: str) -> nn.Module:
    """Load contiguous weights, which laplace-torch flattens as views. BatchNorm has no Kronecker factors."""
    model = load_trained_model(trial).to(memory_format=torch.contiguous_format)
    for module in model.modules():
        if structure == "kron" and isinstance(module, nn.BatchNorm2d):
            module.requires_grad_(False)
    return model


def _fit_head(model: nn.Module, features: Tensor, labels: Tensor) -> Any:
    laplace = create_laplace(model, "last_layer")
    laplace.fit(create_loader(features[:CHECK_SIZE], labels[:CHECK_SIZE], CHECK_SIZE))
    return laplace


@torch.no_grad()
def _predict_probs(laplace: Any, images: Tensor, batch: int, **options: Any) -> Tensor:
    return torch.cat([laplace(chunk, **options) for chunk in images.split(batch)])


def _compute_log_determinant(factors: list[Tensor]) -> float:
    """Return log det(H + I) from the eigenvalues of H or of its two Kronecker factors."""
    values = factors[0] if len(factors) == 1 else torch.outer(*factors)
    return values.double().log1p().sum().item()
