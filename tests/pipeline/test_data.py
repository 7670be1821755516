import numpy as np
import pytest
from PIL import Image


def get_split_sizes(run):
    return {split.name: split.n for split in run.splits}


def test_head_only_methods_share_one_attack_and_one_pass_over_each_shift(cli):
    arguments = ("suite=full", "suite.ood=[far_adversarial]", "suite.shift_size=20", "suite.severities=3")
    [vanilla, llla] = cli("-m", "method=vanilla,llla", *arguments)
    assert vanilla.splits == llla.splits and len(llla.splits) == 2 + 15 + 12 + 11
    assert {cost.name for cost in llla.costs if cost.images and not cost.reused} == {"train"}
    assert "corrupted/mean" in set(cli.read_results().split)


@pytest.mark.parametrize(
    "method", ["method=llla", "method=fvvc method.head.class_means=orthogonal method.samples=4"]
)
def test_a_thousand_classes_in_imagenets_layout(cli, method, tmp_path_factory):
    cli.data_directory = tmp_path_factory.getbasetemp() / "thousand"
    rng = np.random.default_rng(0)
    for directory in (
        cli.data_directory / "imagenet" / part / f"n{n:08d}" for part in ("train", "val") for n in range(1000)
    ):
        if not directory.exists():
            directory.mkdir(parents=True)
            Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).save(directory / "0.JPEG")
    small = "backbone=timm backbone.name=test_resnet backbone.pretrained=false backbone.size=32"
    [run] = cli("dataset=imagenet", *small.split(), "recipe.epochs=1", *method.split())
    assert len(run.classes) == 1000 and get_split_sizes(run)["test"] == 1000
    assert np.isfinite(cli.read_results().set_index("metric").value[["top5_accuracy", "nll"]]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dataset=cifar10", "cifar-10-python.tar.gz is missing"),
        ("suite.ood=[svhn]", "Or leave svhn out of suite.ood"),
        ("suite.ood=[cifar11]", "Did you mean 'cifar10'"),
        ("suite.corruptions=[fgo]", "Did you mean 'fog'"),
        ("suite=shift suite.released=true", "no released corrupted set"),
        ("dataset=moons suite=shift", "can't be corrupted or rotated"),
        ("dataset=folder", "needs dataset.root"),
        ("objective=oe", "objective.outliers="),
        ("objective=oe objective.outliers=digits", "the dataset itself"),
    ],
)
def test_unavailable_data_is_named_in_the_error(get_error_message, arguments, message):
    assert message in get_error_message(*arguments.split())
