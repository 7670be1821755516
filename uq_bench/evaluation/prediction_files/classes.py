"""The classes of a prediction file, and the mapping from its labels to class indices."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

UNKNOWN_LABEL, AMBIGUOUS_LABEL = -1, -2


@dataclass(frozen=True)
class Classes:
    names: list[str]
    aliases: Sequence[Sequence[str]] = ()
    """Further lists of one name for each class, such as the headers with their prefix."""
    accepts_indices: bool = True
    """Whether a label may be a class index. False where an index could be mistaken for a name."""

    def encode_labels(self, labels: Sequence[str]) -> np.ndarray:
        """Return the class index of each label, `UNKNOWN_LABEL` or `AMBIGUOUS_LABEL`."""
        indices = {str(index): index for index in range(len(self.names) if self.accepts_indices else 0)}
        for names in (*self.aliases, self.names):
            exact_names = [normalize_integer(name) for name in names]
            indices |= _index_names(list(map(fold_case, exact_names))) | _index_names(exact_names)
        codes = {
            label: indices.get(normalize_integer(label), indices.get(fold_case(label), UNKNOWN_LABEL))
            for label in set(labels)
        }
        return np.array([codes[label] for label in labels])


def create_classes(names: list[str], aliases: Sequence[Sequence[str]] = ()) -> Classes:
    """Create classes whose labels may be indices unless one of `names` is an integer."""
    return Classes(names, aliases, not any(map(is_integer, names)))


def list_index_names(column_count: int) -> list[str]:
    """Return the class indices as strings. A single column represents two classes."""
    return [str(index) for index in range(max(column_count, 2))]


def is_integer(text: str) -> bool:
    return normalize_integer(text).removeprefix("-").isdecimal()


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def normalize_integer(text: str) -> str:
    """Convert "3.0" to "3": pandas writes integers as floats in a column that has missing values."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() else text


def _index_names(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: index if counts[name] == 1 else AMBIGUOUS_LABEL for index, name in enumerate(names)}
