import pytest

from uq_bench.records.run import CostRecord, SplitRecord
from uq_bench.report.results import merge_rows


@pytest.fixture
def get_rows(load_groups):
    return lambda: [
        [(entry.label, len(entry.seed_runs)) for entry in group.entries] for group in load_groups()
    ]


def test_seed_grouping_ignores_paths_logger_and_workers(write_run, get_rows):
    for seed in range(2):
        ignored = {
            "paths": {"data": str(seed)},
            "logger": {"name": str(seed)},
            "dataset": {"root": str(seed)},
        }
        write_run("vanilla", seed, config={"seed": seed, "workers": seed} | ignored)
    assert get_rows() == [[("vanilla", 2)]]


@pytest.mark.parametrize("group", ["dataset", "backbone", "method", "objective", "recipe", "trainer"])
def test_different_settings_give_separate_rows(group, write_run, get_rows):
    for seed, value in enumerate([1, 1, [2, 3]]):
        write_run("llla", seed, config={group: {"same": None, "head": {"size": value}}})
    assert get_rows() == [[(f"llla {group}.head.size=1", 2), (f"llla {group}.head.size=[2,3]", 1)]]


def test_labels_include_differing_recipe_settings(write_run, get_rows):
    write_run("vanilla", config={"recipe": {"epochs": 2}, "method": {"members": 1}})
    write_run("ensemble", config={"recipe": {"epochs": 20}, "method": {"members": 5}})
    assert get_rows() == [[("vanilla recipe.epochs=2", 1), ("ensemble recipe.epochs=20", 1)]]


@pytest.mark.parametrize("key", ["recipe", "recipe.epochs"])
def test_label_does_not_repeat_variant_keys(key, write_run, get_rows):
    for epochs in (2, 20):
        write_run(variant=f"{key}={epochs}", config={"recipe": {"epochs": epochs}})
    assert get_rows() == [[(f"vanilla {key}=2", 1), (f"vanilla {key}=20", 1)]]


@pytest.mark.parametrize(
    ("prefix", "other"),
    [
        ("data", {"learned_from": [SplitRecord(name="train", severity=None, n=9, fingerprint="edited")]}),
        ("data", {"other_images": 1}),
        ("precision", {"environment": {"training precision": "bf16-mixed"}}),
        (
            "code",
            {
                "costs": [
                    CostRecord(key="network/0-new", stage="network", name="", seconds=1, images=1, bytes=1)
                ]
            },
        ),
    ],
)
def test_different_fingerprints_give_separate_rows(prefix, other, write_run, get_rows):
    write_run("vanilla", 0)
    write_run("vanilla", 1, **other)
    [[(first, seed_count), (second, _)]] = get_rows()
    assert seed_count == 1
    assert first != second
    assert second.startswith(f"vanilla {prefix}=")


def test_different_imported_weights_give_separate_rows(write_run, get_rows):
    write_run("vanilla", 0, imported="aaaaaaaa")
    write_run("vanilla", 1, imported="bbbbbbbb")
    assert get_rows() == [[("vanilla weights=aaaaaa", 1), ("vanilla weights=bbbbbb", 1)]]


def test_different_test_images_give_separate_groups(write_run, load_groups):
    write_run("vanilla", 0)
    write_run("vanilla", 1, n=100)
    write_run("llla", 0, images=1)
    assert len({group.title for group in load_groups()}) == 3


def test_duplicate_run_is_counted_once(write_run, load_groups, get_rows):
    write_run()
    expected = list(merge_rows(load_groups()))
    write_run(sweep="second")
    assert get_rows() == [[("vanilla", 1)]]
    assert list(merge_rows(load_groups())) == expected


def test_splits_of_two_suites_are_merged(write_run, load_groups, get_rows):
    write_run(config={"suite": {"rotations": []}})
    write_run(config={"suite": {"rotations": [90]}}, split_keys=[("rotated", 90)])
    assert get_rows() == [[("vanilla", 1)]]
    assert load_groups()[0].split_keys == [("test", None), ("ood/noise", None), ("rotated", 90)]


def test_means_over_different_severities_are_never_averaged(write_run, get_rows):
    for seed, severity in enumerate([1, 5]):
        split_keys = [("corrupted/fog", severity), ("corrupted/snow", severity)]
        write_run("vanilla", seed, config={"suite": {"severities": [severity]}}, split_keys=split_keys)
    assert get_rows() == [[("vanilla suite.severities=[1]", 1), ("vanilla suite.severities=[5]", 1)]]


def test_attacks_on_different_networks_are_one_split(write_run, get_rows):
    for seed in range(2):
        write_run("vanilla", seed, split_keys=[("ood/adversarial", None)], other_images=seed)
    assert get_rows() == [[("vanilla", 2)]]
