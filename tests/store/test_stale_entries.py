"""End-to-end tests: a run recomputes the entries that an edit invalidates."""

import pytest
import torch

from uq_bench.store import code

BACKBONE = """
import math, sys, torch
from pathlib import Path
from torch import nn
DIRECTORY = Path(__file__).parent
sys.path.insert(0, str(DIRECTORY / 'vendor'))
import helpers.layers, installed, vendored

class Backbone(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Flatten(), nn.Linear(math.prod(shape), 8))
        if (DIRECTORY / "initial.pt").exists():
            self.load_state_dict(torch.load(DIRECTORY / "initial.pt"))

    def forward(self, images):
        return helpers.SCALE * installed.SCALE * vendored.SCALE * super().forward(images)
"""
HELPER_PATHS = ("vendor/vendored.py", "helpers/__init__.py", "site-packages/installed.py")
SOURCES = {"user_backbone.py": BACKBONE, "helpers/layers.py": ""} | dict.fromkeys(HELPER_PATHS, "SCALE = 1")


@pytest.fixture
def run_user_backbone(cli, write_modules):
    """Write `sources`, run, and return whether the network was trained."""

    def run(sources):
        write_modules(sources | {"user_conf/backbone/user.yaml": "_target_: user_backbone.Backbone"})
        [result] = cli("--config-dir", str(cli.directory / "user_conf"), "backbone=user", "recipe.epochs=1")
        [cost] = [cost for cost in result.costs if cost.stage == "network"]
        return not cost.reused

    cli.DEFAULT_OVERRIDES = ()
    arguments = cli.build_arguments
    cli.build_arguments = lambda *overrides: [*overrides[:2], *arguments(*overrides[2:], "suite=test")]
    return run


def test_an_edited_helper_retrains_unless_only_a_message_changed(run_user_backbone):
    assert run_user_backbone(SOURCES)
    assert not run_user_backbone(dict.fromkeys(HELPER_PATHS, "SCALE = 1\nprint('Imported')"))
    for path in HELPER_PATHS:
        assert run_user_backbone({path: "SCALE = 2"}), path


def test_a_changed_file_that_the_backbone_loads_retrains(run_user_backbone, tmp_path):
    was_trained = []
    for value in (0.0, 0.0, 0.1):
        torch.save({"1.weight": torch.eye(8, 64), "1.bias": torch.full((8,), value)}, tmp_path / "initial.pt")
        was_trained.append(run_user_backbone(SOURCES))
    assert was_trained == [True, False, True]


def test_an_edit_to_the_fitted_predictor_recomputes_predictions_only(cli, monkeypatch):
    def read_edited_source(module):
        return read_source(module) + b"\nEDITED = True" * (module.name == "uq_bench.serialization.fitted")

    cli()
    read_source = code._read_source
    monkeypatch.setattr(code, "_read_source", read_edited_source)
    costs = cli()[0].costs
    assert {cost.reused for cost in costs if cost.stage == "network"} == {True}
    assert {cost.reused for cost in costs if cost.stage == "predictions"} == {False}
