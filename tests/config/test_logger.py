import pytest

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError


def get_logger(arguments, config_dir=None):
    return SweepSpec(arguments.split(), True, config_dir).unresolved_run_specs[0].config.logger


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("logger=legacy", ("wandb", None)),
        ("logger.name=wandb", ("wandb", None)),
        ("logger=wandb logger.name=csv", ("csv", None)),
        ("logger=legacy logger.kind=wandb logger.name=first", ("wandb", "first")),
        ("logger=wandb logger.name=7", ("wandb", "7")),
    ],
)
def test_logger_name_selects_the_kind_only_if_it_names_one(tmp_path, arguments, expected):
    (tmp_path / "logger").mkdir()
    (tmp_path / "logger/legacy.yaml").write_text("name: wandb\nproject: mine\nentity: null\nmode: offline\n")
    logger = get_logger(arguments, tmp_path)
    assert (logger.kind, logger.name) == expected


def test_the_default_group_depends_only_on_the_settings_of_the_results():
    group = get_logger("logger=wandb seed=0,1").default_group
    assert (
        get_logger("logger=wandb seed=1,0 store.ignore_code=true trainer.compile=false").default_group
        == group
    )
    assert get_logger("logger=wandb seed=0,2").default_group != group


def test_a_tag_that_wandb_rejects_is_refused():
    with pytest.raises(UserError, match=r"logger\.tags"):
        get_logger(f"logger=wandb logger.tags={'x' * 65}")
