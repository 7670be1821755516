"""Parsing and formatting of the split names under which results are stored."""

import re
from enum import Enum, auto

OOD_FAMILY = "ood"
SHIFTED_FAMILY = "shifted"
_MEAN_NAME = re.compile(r".*/mean(_of_\d+)?")


class SplitKind(Enum):
    LABELLED = auto()
    """Images of the task's classes: the test split and its shifted copies."""
    OOD = auto()
    """Images of no class, named `ood/<set>`."""
    MEAN = auto()
    """The mean over the corruptions of a family, named `<family>/mean` or `<family>/mean_of_<count>`."""


def get_split_family(name: str) -> str:
    """Return the part of `name` before its first slash, such as `ood` or `cifar10-c`."""
    return name.partition("/")[0]


def get_split_kind(name: str) -> SplitKind:
    if name.startswith(format_ood_name("")):
        return SplitKind.OOD
    return SplitKind.MEAN if _MEAN_NAME.fullmatch(name) else SplitKind.LABELLED


def strip_ood_prefix(name: str) -> str:
    """Invert `format_ood_name`. The names of other kinds are returned unchanged."""
    return name.removeprefix(format_ood_name(""))


def format_split_name(family: str, name: str) -> str:
    return f"{family}/{name}"


def format_ood_name(name: str) -> str:
    return format_split_name(OOD_FAMILY, name)


def format_mean_name(family: str, count: int, total_count: int) -> str:
    """Name the mean over `count` of the `total_count` corruptions of `family`."""
    return format_split_name(family, "mean" if count == total_count else f"mean_of_{count}")
