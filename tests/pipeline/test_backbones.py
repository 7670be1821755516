"""The recipes of pretrained backbones, and their requests to the Hub."""

import pytest
import timm
from huggingface_hub import constants, is_offline_mode

from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline.context import RunContext, SweepContext


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("backbone=timm", "finetune"),
        ("backbone=hf dataset=cifar10", "finetune"),
        ("backbone=timm dataset=imagenet backbone.finetune=true", "finetune"),
        ("backbone=timm backbone.freeze=true dataset=imagenet", "head"),
        ("backbone=timm backbone.freeze=true +experiment=without_recipe", "head"),
        ("backbone=timm backbone.freeze=true experiment=with_recipe", "fast"),
        ("backbone=timm recipe=fast", "fast"),
        ("backbone=timm backbone.pretrained=false", "fast"),
        ("backbone=timm dataset=imagenet", "imagenet"),
    ],
)
def test_the_default_recipe_follows_the_backbone(tmp_path, settings, expected):
    (directory := tmp_path / "experiment").mkdir()
    (directory / "without_recipe.yaml").write_text("# @package _global_\nseed: 1")
    (directory / "with_recipe.yaml").write_text("# @package _global_\ndefaults:\n  - override /recipe: fast")
    actual_spec, expected_spec = (
        SweepSpec([*settings.split(), "recipe.epochs=7", *extra], config_dir=tmp_path).unresolved_run_specs[0]
        for extra in ([], [f"recipe={expected}"])
    )
    assert actual_spec.config.recipe == expected_spec.config.recipe
    assert actual_spec.config.recipe.epochs == 7


def test_the_backbone_trains_at_a_lower_rate_than_the_head(cli):
    def create_member(*settings):
        arguments = cli.build_arguments("recipe=finetune", "method=batch_ensemble", *settings)
        return RunContext(SweepSpec(arguments).run_specs[0]).create_member(0)

    def get_learning_rates(member):
        job = member.create_training_job(cli.directory, member.network)
        groups = job.recipe.create_network_optimizer(job.network).param_groups
        rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
        return {name: rates[parameter] for name, parameter in job.network.named_parameters()}

    lowered, uniform = (create_member(f"recipe.backbone_lr_factor={factor}") for factor in (0.25, 1))
    expected = {
        name: rate * (0.25 if name.startswith("backbone.") else 1)
        for name, rate in get_learning_rates(uniform).items()
    }
    assert get_learning_rates(lowered) == pytest.approx(expected)
    assert len(set(expected.values())) == 3  # the method's own factor is kept
    assert lowered.key != uniform.key


@pytest.mark.parametrize(("freeze", "expected"), [("true", [False]), ("false", [False, True, True])])
def test_only_the_first_load_of_a_sweep_may_contact_the_hub(cli, monkeypatch, freeze, expected):
    offline_flags, create_model = [], timm.create_model

    def create_random_model(name, pretrained, **options):
        offline_flags.append(is_offline_mode())
        return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_random_model)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    settings = ("backbone=timm", "backbone.name=test_resnet", f"backbone.freeze={freeze}", "seed=0,1,2")
    sweep = SweepContext()
    for run_spec in SweepSpec(cli.build_arguments(*settings), multirun=True).run_specs:
        RunContext(run_spec, sweep).create_member(0).create_network()
    assert offline_flags == expected
    assert not is_offline_mode()
