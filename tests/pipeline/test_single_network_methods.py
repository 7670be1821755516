"""Methods with their own head or backbone transform, through the command line."""

import pytest
import torch
from torch import nn

import uq_bench

pytestmark = pytest.mark.usefixtures("no_figures")
SMALL_RUN = ("backbone.hidden=[16]", "dataset.test_size=60", "suite.ood=[]")


def test_two_classes_outliers_postprocessing_and_loading(cli):
    runs = cli(
        *("-m", "method=sngp,ddu,shallow_ensemble,vbll,het,evidential,fvvc_llla", *SMALL_RUN),
        *("dataset.classes=[3,8]", "objective=oe", "objective.outliers=noise", "recipe.batch_size=16"),
        *("calibrator=temperature", "conformal.names=[lac]", "scores.names=[vim]"),
    )
    assert len(runs) == 7
    for run in runs:
        assert next(result.value for result in run.results if result.metric == "accuracy") > 0.8, run.cell
    for path in cli.output_directory.glob("*/run.json"):
        prediction = uq_bench.load(path.parent)(torch.rand(3, 1, 8, 8))
        assert prediction.sets["lac"].shape == (3, 2) and prediction.scores["vim"].isfinite().all()


def test_channel_dropout_has_its_own_network_and_is_sampled_after_loading(cli):
    cli(
        *("-m", "method=mc_dropout", "method.channel_dropout=false,true", "method.samples=3"),
        *("backbone=lenet", "backbone.hidden=16", "dataset.train_size=100", *SMALL_RUN[1:]),
    )
    predictor = uq_bench.load(next(cli.output_directory.glob("1_*")))
    assert len(cli.list_entries("network")) == 2 and "ChannelDropout" in repr(predictor.method.network)
    scores = predictor(torch.rand(1, 1, 8, 8).expand(2, -1, -1, -1)).scores["mutual_information"]
    assert scores[0] > 0 and scores[0] == pytest.approx(float(scores[1]), rel=1e-2)


def test_the_spectral_bound_is_a_setting(cli):
    cli("method=ddu", "method.transforms.0.bound=1.0", *SMALL_RUN)
    layer, *_ = uq_bench.load(cli.output_directory).method.network.backbone.layers.values()
    weight = layer.weight * layer.spectral_scale
    assert torch.linalg.svdvals(weight)[0].item() == pytest.approx(1, abs=0.05)


def test_ddu_is_rejected_for_a_model_trained_without_the_bound():
    with pytest.raises(uq_bench.UserError, match="only in a sweep"):
        uq_bench.fit("ddu", nn.Linear(2, 2))
