import pytest

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError


@pytest.mark.parametrize(
    ("arguments", "multirun", "message"),
    [
        ("hydra/sweeper=optuna hydra.sweeper.n_trials=2", True, "optuna is not supported.*full grid"),
        ("+hydra.sweeper.n_trials=2", True, "n_trials=2 is not supported"),
        ("hydra.sweeper.max_batch_size=2", True, "max_batch_size=2 is not supported"),
        ("hydra.searchpath=[configs]", False, "not supported. Supported: hydra.run.dir"),
        ("hydra.job.env_copy=[HOME]", False, "not supported"),
        ("hydra.sweep.subdir=x", False, "Add -m"),
        ("hydra.mode=RUN", True, "contradicts -m"),
    ],
)
def test_unsupported_override_is_rejected(arguments, multirun, message):
    with pytest.raises(UserError, match=message):
        SweepSpec(arguments.split(), multirun)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("sweeper: {_target_: plugins.RandomSweeper}", "sweeper"),
        ("callbacks: {log: {_target_: plugins.LogCallback}}", "callbacks"),
    ],
)
def test_unsupported_setting_in_experiment_file_is_rejected(tmp_path, setting, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/search.yaml").write_text(f"# @package _global_\nhydra: {{{setting}}}\n")
    with pytest.raises(UserError, match=message):
        SweepSpec(["experiment=search"], True, tmp_path)


def test_supported_overrides_take_effect():
    arguments = ["hydra/sweeper=basic", "hydra.verbose=true", "hydra.sweep.subdir=seed${seed}", "seed=0,1"]
    assert [run_spec.directory.name for run_spec in SweepSpec(arguments, True).run_specs] == [
        "seed0",
        "seed1",
    ]
