from unittest.mock import Mock

import hydra
import pytest
from hydra import version
from hydra.core.global_hydra import GlobalHydra

from uq_bench.config.composer import Composer
from uq_bench.core.errors import UserError


@pytest.fixture
def config_dir(tmp_path):
    directory = tmp_path / "user's configs, [v2]"
    (directory / "method").mkdir(parents=True)
    (directory / "method" / "custom.yaml").write_text("_target_: custom.Method")
    return directory


def test_each_combination_of_choices_is_composed_once(monkeypatch):
    monkeypatch.setattr(hydra, "compose", Mock(wraps=hydra.compose))
    composer = Composer()
    configs = [
        composer.compose_config([f"method={name}", f"seed={seed}"])
        for name in ("vanilla", "llla")
        for seed in (1, 2)
    ]
    assert [config.seed for config in configs] == [1, 2, 1, 2]
    assert composer.compose_config(["method=llla"]).seed == 0
    assert hydra.compose.call_count == 2
    assert not GlobalHydra.instance().is_initialized()


def test_callers_hydra_state_is_preserved(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text("owner: user")
    monkeypatch.setattr(version.VersionBase.instance(), "version_base", None)
    with hydra.initialize_config_dir(str(tmp_path), job_name="user", version_base="1.2"):
        assert Composer().compose_config(["seed=3"]).hydra.job.name == "uq-bench"
        with pytest.raises(UserError, match="Cannot load the configs"):
            Composer().compose_config(["+method=llla"])
        config = hydra.compose("config", return_hydra_config=True)
    assert (config.owner, config.hydra.job.name, config.hydra.runtime.version_base) == ("user", "user", "1.2")


def test_config_dir_extends_the_groups_and_globs(config_dir):
    composer = Composer(config_dir)
    assert composer.compose_config(["method=custom"]).method._target_ == "custom.Method"
    [override] = composer.parser.parse_overrides(["method=glob([cust*,vanilla])"])
    assert list(override.sweep_string_iterator()) == ["custom", "vanilla"]
    assert composer.is_group("hydra/launcher") and not composer.is_group("method.link")
    assert "custom" not in Composer().get_group_options("method")


def test_config_dir_must_not_shadow_a_built_in_config(config_dir):
    (config_dir / "method" / "llla.yaml").touch()
    with pytest.raises(UserError, match=r"llla\.yaml has the name of a built-in config"):
        Composer(config_dir)
