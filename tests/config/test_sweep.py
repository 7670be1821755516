import shlex

import pytest

from uq_bench.config.composer import Composer
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError

GROUPS = ("dataset", "backbone", "method", "calibrator", "objective", "recipe", "suite", "trainer", "logger")


def create_run_specs(command, **options):
    return SweepSpec(shlex.split(command), multirun=True, **options).run_specs


@pytest.mark.parametrize("group", GROUPS)
def test_all_group_options_pass_validation(group):
    options = Composer().get_group_options(group)
    assert len(create_run_specs(f"{group}={','.join(options)}")) == len(options)


def test_dataset_sets_default_backbone_recipe_and_ood_sets():
    [run_spec] = create_run_specs("dataset=cifar10")
    assert (run_spec.run_id.backbone, run_spec.config.recipe.epochs) == ("resnet20", 160)
    assert run_spec.config.suite.ood == ["svhn", "cifar100", "noise", "far_noise"]
    assert set(run_spec.other_datasets) == {"svhn", "cifar100"}


def test_recipe_depends_on_backbone_and_overrides_take_precedence():
    lenet, resnet = create_run_specs("dataset=mnist backbone=lenet,resnet18 recipe.weight_decay=0")
    assert (lenet.config.recipe.optimizer, lenet.config.recipe.lr) == ("adam", 1e-3)
    assert (resnet.config.recipe.optimizer, resnet.config.recipe.lr) == ("sgd", 0.1)
    assert lenet.config.recipe.weight_decay == 0


def test_other_swept_settings_become_the_variant():
    run_specs = create_run_specs("method=vanilla,llla seed=0,1 recipe.lr=0.1,0.2 recipe.epochs=2")
    assert (
        len({run_spec.directory for run_spec in run_specs})
        == len({run_spec.run_id for run_spec in run_specs})
        == 8
    )
    assert {run_spec.run_id.variant for run_spec in run_specs} == {"recipe.lr=0.1", "recipe.lr=0.2"}


def test_override_applies_only_to_methods_with_its_key():
    run_specs = create_run_specs("method=vanilla,llla,ensemble method.link=mc,probit method.members=3")
    assert [
        (run_spec.run_id.method, run_spec.run_id.variant, run_spec.config.method.members)
        for run_spec in run_specs
    ] == [
        ("vanilla", "", 1),
        ("llla", "method.link=mc", 1),
        ("llla", "method.link=probit", 1),
        ("ensemble", "", 3),
    ]
    assert create_run_specs("method=temperature method.members=3")[0].config.method.members == 3


def test_cli_overrides_replace_experiment_sweep_params():
    sweep_spec = SweepSpec(["+experiment=demo", "seed=7"])
    assert [run_spec.run_id.seed for run_spec in sweep_spec.run_specs] == [7] * 10


def test_run_command_reproduces_its_config():
    run_spec = create_run_specs("experiment=demo recipe.lr=0.1,0.2 paths.data='a b'")[7]
    [reparsed] = SweepSpec(shlex.split(run_spec.command)[1:]).run_specs
    assert reparsed.config == run_spec.config


def test_output_directories_are_unique_within_one_second():
    assert SweepSpec([]).directory != SweepSpec([]).directory


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recipe.epoch=5", "no setting recipe.epoch. Did you mean 'epochs'"),
        ("+recipe.epoch=5", "no setting recipe.epoch"),
        ("epochs=5", "Did you mean 'recipe.epochs'"),
        ("datset=mnist", "Did you mean 'dataset'"),
        ("method=lla", "no method 'lla'. Did you mean 'llla'"),
        ("method=llla method.lnk=mc", "Did you mean 'link'"),
        ("method=fvvc method.beta=1", "Did you mean 'method.head.beta'"),
        ("method=vanilla method.link=mc", "no setting method.link"),
        ("method=llla method.link=exact", "method.link can't be 'exact'.*'probit' or 'mc'"),
        ("method=llla method.prior_precision=-1", "method.prior_precision can't be -1.*greater than 0"),
        ("method=isotropic method.prior_precision=marglik", "can't be 'marglik'"),
        ("method=fvvc method.head.samples=0", "method.head.samples can't be 0"),
        ("recipe.epochs=0", "recipe.epochs can't be 0"),
        ("recipe.epochs=true", "recipe.epochs can't be True"),
        ("recipe.lr=nan", "recipe.lr can't be nan"),
        ("suite.severities=[6]", "suite.severities can't be 6"),
        ("~recipe.lr", "recipe.lr is not set"),
        ("recipe.lr='${nothing}'", "recipe.lr: Interpolation key 'nothing' not found"),
        ("backbone.weights=absent.pt", "no file .*absent.pt"),
        ("backbone.mean=0.5", "both backbone.mean and backbone.std"),
        ("method._target_=absent.Method", "No module named 'absent'"),
        ("dataset.classes=[é(,b]", "Quote values"),
        ("reprot", "neither a command nor a setting"),
        ("seed=0,1 hydra.sweep.subdir=x", "subdir is equal for several runs"),
        ("dataset=cifar10 dataset.test_from=train suite.released=true", "Set suite.released=false"),
        ("dataset=imagenet backbone=timm method=ensemble", "needs training.*backbone.finetune"),
    ],
)
def test_invalid_override_raises_user_error(command, message):
    with pytest.raises(UserError, match=message):
        create_run_specs(command)


def test_several_values_need_multirun():
    with pytest.raises(UserError, match="Add -m"):
        SweepSpec(["seed=0,1"])


def test_user_configs_extend_groups_and_cannot_shadow_built_in_configs(tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "sampled.yaml").write_text("defaults: [llla, _self_]\nlink: mc\n")
    [run_spec] = create_run_specs("method=sampled", config_dir=tmp_path)
    assert (run_spec.run_id.method, run_spec.config.method.options["link"]) == ("sampled", "mc")

    (tmp_path / "method" / "broken.yaml").write_text("link: [mc\n")
    with pytest.raises(UserError, match=r"broken\.yaml"):
        create_run_specs("method=broken", config_dir=tmp_path)

    (tmp_path / "method" / "llla.yaml").write_text("link: mc\n")
    with pytest.raises(UserError, match="name of a built-in config"):
        create_run_specs("method=llla", config_dir=tmp_path)
