import pytest

from uq_bench.records.splits import (
    SplitKind,
    format_mean_name,
    format_ood_name,
    get_split_family,
    get_split_kind,
    strip_ood_prefix,
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test", SplitKind.LABELLED),
        ("corrupted/fog", SplitKind.LABELLED),
        ("shifted/meandering_rivers", SplitKind.LABELLED),
        ("food/pizza", SplitKind.LABELLED),
        ("ood/svhn", SplitKind.OOD),
        ("ood/mean", SplitKind.OOD),
        ("cifar10-c/mean", SplitKind.MEAN),
        ("corrupted/mean_of_12", SplitKind.MEAN),
    ],
)
def test_name_determines_split_kind(name, expected):
    assert get_split_kind(name) is expected


def test_builders_return_the_stored_names():
    assert format_ood_name("svhn") == "ood/svhn"
    assert format_mean_name("corrupted", 15, 15) == "corrupted/mean"
    assert format_mean_name("corrupted", 2, 15) == "corrupted/mean_of_2"


def test_parsers_invert_the_builders():
    assert strip_ood_prefix(format_ood_name("ood/a")) == "ood/a"
    assert strip_ood_prefix("corrupted/fog") == "corrupted/fog"
    assert get_split_family(format_mean_name("imagenet-c", 2, 15)) == "imagenet-c"
