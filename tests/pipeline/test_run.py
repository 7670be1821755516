import shutil
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from uq_bench import metrics
from uq_bench.methods.temperature import Temperature
from uq_bench.networks.backbones.mlp import Mlp
from uq_bench.records.run import RunRecord

TRAIN, VAL, TEST, NOISE = 1213, 135, 449, 50


@pytest.fixture
def pass_counts(monkeypatch):
    """Images through the backbone, in training and otherwise, less the single ones that probe its width."""
    counts, forward = {True: 0, False: 0}, Mlp.forward

    def count_forward(self, images):
        counts[self.training] += len(images) * (len(images) > 1)
        return forward(self, images)

    monkeypatch.setattr(Mlp, "forward", count_forward)
    return counts


def get_trained_flags(run):
    return [not cost.reused for cost in run.costs if cost.stage == "network"]


def test_methods_share_one_training_and_one_pass_a_split_and_a_second_run_does_neither(cli, pass_counts):
    runs = cli("-m", "method=vanilla,temperature,llla")
    first = cli.read_results()
    curve_pass_count = 3 * VAL
    assert pass_counts == {
        True: 3 * (TRAIN // 128 * 128),
        False: curve_pass_count + TRAIN + VAL + TEST + NOISE,
    }
    assert sum(cost.images for run in runs for cost in run.costs if not cost.reused) == sum(
        pass_counts.values()
    )

    pass_counts.update({True: 0, False: 0})
    cli("-m", "method=vanilla,temperature,llla")
    assert pass_counts == {True: 0, False: 0}
    assert cli.read_results().equals(first)


@pytest.mark.parametrize("change", ["seed=1", "recipe.lr=0.05", "dataset.padding=1", "backbone.hidden=[9]"])
def test_a_training_setting_retrains(cli, change):
    cli()
    assert get_trained_flags(cli(change)[0]) == [True]


def test_settings_outside_training_do_not_retrain(cli):
    cli()
    [run] = cli("workers=3", f"paths.data={cli.directory}/other", "suite.ood=[far_noise]", "recipe.lr=1e-1")
    assert get_trained_flags(run) == [False]


def test_one_changed_pixel_retrains(cli, create_image_directory):
    root = create_image_directory()
    command = ("dataset=folder", f"dataset.root={root}", "backbone=mlp")
    assert [get_trained_flags(cli(*command)[0]) for _ in range(2)] == [[True], [False]]
    with Image.open(root / "a" / "3.png") as image:
        image.putpixel((0, 0), (255, 255, 255))
        image.save(root / "a" / "3.png")
    assert get_trained_flags(cli(*command)[0]) == [True]


def test_editing_the_loss_retrains_unless_code_is_ignored(cli):
    cli()
    package = shutil.copytree(files("uq_bench"), cli.directory / "uq_bench")
    shutil.copytree(files("uq_bench.conf"), package / "conf", dirs_exist_ok=True)
    loss = package / "training" / "objectives" / "objective.py"
    loss.write_text(loss.read_text().replace("return -(targets", "return -2 * (targets"))
    process = cli.start_process("-m", "store.ignore_code=true,false")  # in the directory of the edited copy
    output = process.communicate()[0]
    assert [get_trained_flags(run) for run in cli.read_runs()] == [[False], [True]], output


def test_ensembles_start_with_their_seeds_vanilla_network_and_share_no_member(cli):
    runs = cli("-m", "method=vanilla,ensemble", "method.members=3", "seed=0,1")
    keys = [[cost.key for cost in run.costs if cost.stage == "network"] for run in runs]
    assert [keys[2][0], keys[3][0]] == [*keys[0], *keys[1]]
    assert len({*keys[2], *keys[3]}) == 6


def test_one_curvature_serves_every_prior_and_link(cli):
    cli("-m", "method=llla", "method.prior_precision=1,val_nll,marglik", "method.link=probit,mc")
    assert (len(cli.list_entries("predictor")), len(cli.list_entries("curvature"))) == (6, 1)


def test_a_post_hoc_method_is_fitted_on_validation_and_differs_from_vanilla_on_every_split(cli, monkeypatch):
    fitted_splits, fit = [], Temperature.fit
    monkeypatch.setattr(
        Temperature, "fit", lambda *arguments: (fitted_splits.append(arguments[2].split), fit(*arguments))
    )
    cli("-m", "method=vanilla,temperature", "suite.rotations=[30]", "suite.corruptions=fog", "suite.scales=2")
    assert [(split.name, len(split)) for split in fitted_splits] == [("val", VAL)]
    confidence = cli.read_results().query("metric == 'mmc'").fillna({"severity": 0})
    table = confidence.pivot(index=["split", "severity"], columns="method", values="value")
    assert len(table) == 9 and (table.vanilla != table.temperature).all()


def test_the_severity_that_is_logged_is_the_one_that_was_scored(cli):
    def compute_nlls(severities):
        cli("suite.corruptions=contrast", f"suite.severities={severities}")
        rows = cli.read_results().query("split == 'corrupted/contrast' and metric == 'nll'")
        return dict(zip(rows.severity, rows.value, strict=True))

    both = compute_nlls("[1,5]")
    assert both[1] < both[5] and compute_nlls("[5]") == {5: both[5]}


def test_results_are_the_public_metrics_of_the_saved_predictions(cli):
    cli("method=llla")
    results = cli.read_results()
    assert ",".join(results) == "dataset,backbone,objective,method,variant,seed,split,severity,metric,value,n"
    value = results.set_index(["split", "metric"]).value
    with np.load(cli.output_directory / "predictions.npz") as saved:
        probs, noise, labels = np.exp(saved["0/log_probs"]), np.exp(saved["1/log_probs"]), saved["0/label"]
    assert len(probs) == TEST
    for name in ("accuracy", "nll", "brier", "ece"):
        assert value["test", name] == pytest.approx(getattr(metrics, name)(probs, labels), abs=1e-6)
    assert value["ood/noise", "auroc"] == pytest.approx(metrics.auroc(-probs.max(1), -noise.max(1)), abs=1e-4)


def test_validation_predictions_have_their_own_file_and_no_metrics(cli):
    directory = cli.directory / "run"
    cli("method=temperature", f"hydra.run.dir={directory}")
    with np.load(directory / "validation_predictions.npz") as saved:
        log_probs, labels = saved["val/log_probs"], saved["val/label"]
    # The temperature minimises the NLL of exactly these images.
    nlls = [metrics.nll(softmax(scale * log_probs, axis=1), labels) for scale in (0.95, 1, 1.05)]
    assert len(labels) == VAL and np.argmin(nlls) == 1
    assert {result.split for result in RunRecord.read(directory).results} == {"test", "ood/noise"}

    cli("dataset.val_size=0", f"hydra.run.dir={directory}")
    assert not (directory / "validation_predictions.npz").exists()
    assert len(list(directory.glob("earlier/*/validation_predictions.npz"))) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        "method=temperature method.members=2",
        "method=llla objective=acet objective.steps=2",
        "method=fvvc objective=oe objective.outliers=noise",
        "dataset=moons method=kfla",
        "dataset=blobs method=lvvc objective=acet objective.steps=2",
        "dataset.classes=[3,8] backbone=lenet method=dla suite.ood=[digits]",
        "backbone=resnet20 method=mc_dropout method.samples=2 dataset.train_size=256",
    ],
)
def test_methods_objectives_backbones_and_datasets_compose(cli, arguments):
    [run] = cli(*arguments.split())
    assert len(run.splits) == 2 and np.isfinite([result.value for result in run.results]).all()
