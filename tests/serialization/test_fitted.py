import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import uq_bench
from uq_bench.methods.prediction import concatenate_predictions
from uq_bench.serialization import fitted


@pytest.fixture
def problem():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3))
    return model, torch.randn(40, 4), torch.arange(40) % 3


@pytest.mark.parametrize(("method", "link"), [("llla", "probit"), ("dla", "probit"), ("kfla", "mc")])
def test_trainer_predict_matches_forward(problem, tmp_path, method, link):
    model, images, labels = problem
    loader = DataLoader(TensorDataset(images, labels), batch_size=16)
    predictor = uq_bench.fit(method, model, loader, prior_precision=1.0, link=link, scores="knn")
    trainer = Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    actual = concatenate_predictions(trainer.predict(predictor, loader), 40)
    assert_close(vars(actual), vars(predictor(images)), atol=1e-5, rtol=0)
    assert model.training


def test_chunked_prediction_matches_single_batch(problem, monkeypatch):
    model, images, labels = problem
    predictor = uq_bench.fit("vanilla", model, calibration=[(images, labels)], conformal="lac")
    expected = predictor(images + 1)
    monkeypatch.setattr(fitted, "MAX_BATCH_SIZE", 7)
    assert_close(vars(predictor(images + 1)), vars(expected), atol=1e-6, rtol=0)


def test_caller_autocast_does_not_change_predictions(problem):
    model, images, _ = problem
    predictor = uq_bench.fit("vanilla", model)
    with torch.autocast("cpu"):
        actual = predictor(images)
    assert torch.equal(actual.log_probs, predictor(images).log_probs)
