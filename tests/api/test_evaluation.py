import pandas as pd
import pytest
import torch

import uq_bench
from uq_bench import UserError, metrics
from uq_bench.report.results import COLUMNS

HEAD_ONLY = ["vanilla", "temperature", "llla", ("llla", {"structure": "full"}), "isotropic", "ll_dropout"]


def test_evaluate_matches_public_metrics(model, data):
    predictor = uq_bench.fit(
        "llla", model, **data.fitting, calibration=data.calibration, scores="knn", conformal="aps"
    )
    far, dim = 9 * data.images[:20], 0.5 * data.images
    table = uq_bench.evaluate(predictor, data.test, ood={"far": [far]}, shifted={"dim": [(dim, data.labels)]})
    assert list(table.columns) == COLUMNS
    assert table.groupby("split").n.max().to_dict() == {"test": 50, "ood/far": 20, "shifted/dim": 50}

    in_distribution, ood, shifted = map(predictor, (data.images, far, dim))
    expected = {
        ("test", "nll"): metrics.nll(in_distribution.probs, data.labels),
        ("test", "ece"): metrics.ece(in_distribution.probs, data.labels),
        ("ood/far", "auroc"): metrics.auroc(-in_distribution.probs.amax(1), -ood.probs.amax(1)),
        ("ood/far", "auroc/knn"): metrics.auroc(in_distribution.scores["knn"], ood.scores["knn"]),
        ("ood/far", "set_size/aps"): ood.sets["aps"].sum().item() / 20,
        ("shifted/dim", "accuracy"): metrics.accuracy(shifted.probs, data.labels),
        ("shifted/dim", "coverage/aps"): shifted.sets["aps"][torch.arange(50), data.labels].sum().item() / 50,
    }
    actual = table.set_index(["split", "metric"]).value
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_compare_makes_one_backbone_pass_and_matches_separate_fits(model, data, passes):
    shared_options = {"calibration": data.calibration, "scores": ["energy", "knn"], "conformal": "lac"}
    ood = {"far": [9 * data.images]}
    compared = uq_bench.compare(HEAD_ONLY, model, **data.fitting, test=data.test, ood=ood, **shared_options)
    assert sum(passes) == 12 + 150 + 70 + 60 + 50 + 50

    pairs = [method if isinstance(method, tuple) else (method, {}) for method in HEAD_ONLY]
    predictors = [
        uq_bench.fit(name, model, **data.fitting, **shared_options, **options) for name, options in pairs
    ]
    tables = [uq_bench.evaluate(predictor, data.test, ood) for predictor in predictors]
    pd.testing.assert_frame_equal(compared, pd.concat(tables, ignore_index=True))
    assert set(compared.variant) == {"", "method.structure=full"}


def test_single_model_method_uses_first_model(model, untrained, data):
    table = uq_bench.compare(["vanilla", "ensemble"], [model, untrained], test=data.test)
    expected = [uq_bench.fit("vanilla", model), uq_bench.fit("ensemble", [model, untrained])]
    nll = [metrics.nll(predictor(data.images).probs, data.labels) for predictor in expected]
    assert table[table.metric == "nll"].value.tolist() == pytest.approx(nll)


def test_invalid_arguments_raise_user_error(model, data):
    with pytest.raises(UserError, match="takes a predictor"):
        uq_bench.evaluate(model, data.test)
    with pytest.raises(UserError, match="maps names to loaders"):
        uq_bench.evaluate(uq_bench.fit("vanilla", model), data.test, ood=data.val)
    with pytest.raises(UserError, match="list of methods first"):
        uq_bench.compare(model, ["vanilla"], test=data.test)
    with pytest.raises(UserError, match="calibration and test are the same"):
        uq_bench.compare(["vanilla"], model, test=data.test, calibration=data.test, conformal="lac")


def test_compare_shares_one_backbone_pass_between_calibrators(model, data, passes):
    arguments = {"val": data.fitting["val"], "test": data.test}
    separate = [uq_bench.compare(["vanilla"], model, **arguments, calibrator="temperature")]
    pass_count = sum(passes)
    compared = uq_bench.compare(["vanilla"], model, **arguments, calibrator=["none", "temperature"])
    assert sum(passes) == 2 * pass_count
    separate.insert(0, uq_bench.compare(["vanilla"], model, **arguments))
    pd.testing.assert_frame_equal(compared, pd.concat(separate, ignore_index=True), atol=1e-6)
