import pytest

from uq_bench.config.sweep import SweepSpec
from uq_bench.config.unused_settings import check_unused_settings
from uq_bench.core.errors import UserError


def check_command(command):
    check_unused_settings(SweepSpec(command.split(), multirun=True).run_specs)


@pytest.mark.parametrize(
    "command",
    [
        "recipe.milestones=[0.5]",
        "backbone.finetune=false",
        "backbone.weights_key=x",
        "objective.outliers=noise",
    ],
)
def test_unused_setting_that_would_mislabel_results_is_rejected(command):
    with pytest.raises(UserError, match=f"{command.partition('=')[0]} has no effect without"):
        check_command(command)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("conformal.coverage=0.8", ["conformal.coverage has no effect without conformal.names."]),
        ("conformal.coverage=0.8 conformal.names=[lac]", []),
        ("recipe=fast,vc_paper recipe.milestones=[0.5]", []),
        (
            "dataset=imagenet backbone=timm recipe.epochs=2",
            ["recipe.epochs has no effect without training (backbone.finetune=true)."],
        ),
    ],
)
def test_unused_setting_logs_warning(command, expected, caplog):
    check_command(command)
    assert caplog.messages == expected
