import shlex
from pathlib import Path

import pytest

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.groups import list_group_options
from uq_bench.records.run import RunRecord
from uq_bench.report.build import write_run_files
from uq_bench.report.variants import get_run_name


def create_runs(arguments, **options):
    return [
        cell.create_record() for cell in SweepSpec(shlex.split(arguments), multirun=True, **options).run_specs
    ]


def get_variants(arguments, **options):
    return [get_run_name(run).variant for run in create_runs(arguments, **options)]


@pytest.mark.parametrize("group", ["method", "objective"])
def test_built_in_options_have_empty_variant(group):
    assert set(get_variants(f"{group}={','.join(list_group_options(group))} recipe.epochs=3")) == {""}


def test_fixed_settings_are_named_after_swept_ones():
    assert get_variants("method=vanilla,llla method.link=mc method.samples=7,100") == [
        "",
        "method.samples=7 method.link=mc",
        "method.samples=100 method.link=mc",
    ]
    assert get_variants("method=temperature method.members=3 objective=acet objective.weight=1") == [
        "method.members=3"
    ]
    assert get_variants("objective=acet objective.steps=2") == ["objective.steps=2"]


def test_plot_style_is_never_part_of_the_variant():
    assert get_variants("method=llla method.plot.marker=s") == [""]
    assert get_variants("method=llla method.plot.marker=s,o method.link=mc") == ["method.link=mc"] * 2
    assert get_variants("method=llla 'method.plot={marker: s},{marker: o}'") == [""] * 2


def test_a_users_method_is_compared_with_its_own_defaults(tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method/sampled.yaml").write_text("defaults: [llla, _self_]\nlink: mc\n")
    [run] = create_runs("method=sampled method.samples=7", config_dir=tmp_path)
    assert get_run_name(run).variant == "method.samples=7"
    assert get_run_name(run.model_copy(update={"defaults": {}})).variant == "method.samples=7"
    assert get_variants("method=sampled method.link=mc", config_dir=tmp_path) == [""]


def test_a_stored_run_is_compared_with_the_present_defaults():
    run = RunRecord.read(Path(__file__).parents[1] / "fixtures/format_1/sweep/0_digits_llla")
    run.config["method"]["structure"] = "full"
    assert "method.structure=full" in get_run_name(run).variant.split()


def test_a_fixed_head_is_named_in_every_output(write_run, load_groups, read_csv):
    [plain], [focal] = create_runs("method=vanilla"), create_runs("method=llla")
    focal.config["method"]["head"]["_target_"] = "heads.FocalHead"
    write_run("vanilla", config=plain.config)
    directory = write_run("llla", config=focal.config)
    write_run_files(RunRecord.read(directory), directory)
    variant = "method.head._target_=heads.FocalHead"
    assert [entry.label for entry in load_groups()[0].entries] == ["vanilla", f"llla {variant}"]
    assert {row["variant"] for row in read_csv(directory / "results.csv")} == {variant}


def test_a_swept_and_a_fixed_setting_share_a_row(write_run, load_groups):
    for seed, variant, epochs in [(0, "recipe.epochs=2", 2), (0, "recipe.epochs=3", 3), (1, "", 2)]:
        write_run("vanilla", seed, variant=variant, config={"recipe": {"epochs": epochs}})
    rows = [(entry.label, len(entry.seed_runs)) for entry in load_groups()[0].entries]
    assert rows == [("vanilla recipe.epochs=2", 2), ("vanilla recipe.epochs=3", 1)]
