"""What every file in conf/calibrator must satisfy."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import uq_bench
from tests.postprocessing.calibrators.helpers import (
    CALIBRATORS,
    fit_calibrator,
    predict_probs,
    sample_predictions,
)
from uq_bench.networks.network import Network

FEATURE_COUNT = 6


def create_problem(logit_count, row_count=150):
    """Return two models, and training and validation loaders whose labels follow the first, with noise."""
    torch.manual_seed(0)
    models = [nn.Sequential(nn.Dropout(0.1), nn.Linear(FEATURE_COUNT, logit_count)).eval() for _ in range(2)]
    inputs = 4 * torch.randn(2 * row_count, FEATURE_COUNT)
    logits = nn.functional.pad(models[0](inputs).detach(), (int(logit_count == 1), 0))
    labels = torch.distributions.Categorical(logits=logits / 2).sample()
    batches = list(zip(inputs.split(row_count), labels.split(row_count), strict=True))
    return models, batches[:1], batches[1:]


@pytest.mark.parametrize("name", CALIBRATORS)
@pytest.mark.parametrize(("logit_count", "row_count"), [(1, 150), (1000, 20)])
def test_predictions_are_valid_and_equal_after_loading_and_exporting(name, logit_count, row_count, tmp_path):
    [model, _], train, val = create_problem(logit_count, row_count)
    # Fixed, large penalties shorten the fit of 10⁶ weights.
    options = {"penalty": 1e9, "diagonal_penalty": 1e4} if (name, logit_count) == ("dirichlet", 1000) else {}
    predictor = uq_bench.fit("vanilla", model, train, val, calibrator=(name, options))
    inputs = torch.randn(5, FEATURE_COUNT) * torch.tensor([[0], [1], [4], [1e3], [1e12]])
    prediction = predictor(inputs)
    assert prediction.log_probs.shape == (5, max(logit_count, 2)) and prediction.log_probs.isfinite().all()
    assert_close(prediction.probs.sum(1), torch.ones(5))
    assert_close(prediction.scores["entropy"].float(), torch.special.entr(prediction.probs).sum(1))
    assert_close(predictor(inputs[1:2]).probs, prediction.probs[1:2])

    predictor.save(tmp_path / "predictor")
    loaded = uq_bench.load(tmp_path / "predictor", model)
    assert torch.equal(loaded(inputs).log_probs, prediction.log_probs)
    assert loaded.notes() == predictor.notes()
    loaded.export(tmp_path / "predictor.pt2")
    assert_close(torch.export.load(tmp_path / "predictor.pt2").module()(inputs)["probs"], prediction.probs)


@pytest.mark.parametrize("name", CALIBRATORS)
@pytest.mark.parametrize("method", ["ensemble", "mc_dropout"])
def test_the_scores_of_the_method_are_preserved(name, method):
    models, train, val = create_problem(3)
    model, [(inputs, _)] = models if method == "ensemble" else models[0], val
    calibrated, original = (
        uq_bench.fit(method, model, train, val, calibrator=calibrator)(inputs) for calibrator in (name, None)
    )
    assert torch.equal(calibrated.scores["mutual_information"], original.scores["mutual_information"])
    assert not torch.allclose(calibrated.probs, original.probs)


@pytest.mark.parametrize("name", CALIBRATORS)
def test_held_out_nll_decreases_for_an_overconfident_method(name):
    calibrator = fit_calibrator(name, *sample_predictions(1000, 4))
    log_probs, labels = sample_predictions(2000, 4, seed=1)
    calibrated_nll = uq_bench.metrics.nll(predict_probs(calibrator, log_probs), labels)
    assert calibrated_nll < 0.9 * uq_bench.metrics.nll(np.exp(log_probs), labels)


@pytest.mark.parametrize("name", CALIBRATORS)
@pytest.mark.parametrize("labels", [[0], [1], [0, 0, 0, 0], [0, 1, 0, 1]])
def test_degenerate_validation_sets_give_positive_probabilities(name, labels):
    log_probs = np.log([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]] * 2)
    probs = predict_probs(fit_calibrator(name, log_probs[: len(labels)], labels), log_probs[:, ::-1].copy())
    assert (probs > 0).all() and probs.sum(1) == pytest.approx(1)


@pytest.mark.usefixtures("no_figures")
def test_a_sweep_over_all_calibrators_makes_one_backbone_pass_for_each_split(cli, monkeypatch):
    cli("suite.ood=[]", "dataset.test_size=20")  # trains the network
    shutil.rmtree(cli.store_directory / "features")
    row_counts, extract_features = [], Network.extract_features

    def count_rows(network, images):
        row_counts.append(len(images))
        return extract_features(network, images)

    monkeypatch.setattr(Network, "extract_features", count_rows)
    runs = cli("-m", f"calibrator=none,{','.join(CALIBRATORS)}", "suite.ood=[noise]")
    assert len(runs) == cli.read_results().variant.nunique(dropna=False) == len(CALIBRATORS) + 1
    # Dummy inputs, which determine shapes, have at most 2 rows. Digits has 1,797 images, and noise has 50.
    assert sum(count for count in row_counts if count > 2) == 1797 + 50
