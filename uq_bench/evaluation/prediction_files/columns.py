"""Assigns a role to each column of a CSV file, from the header and a sample of rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.evaluation.prediction_files.classes import Classes, create_classes, is_integer, list_index_names

LABEL_HEADERS = ("label", "labels", "target", "y_true")
IMAGE_NAME_HEADERS = (
    *("path", "filepath", "file_path", "image_path", "file", "filename", "file_name"),
    *("image", "image_name", "img", "image_id", "id"),
)
"""In order of preference."""
INDEX_HEADER = re.compile(r"|unnamed: \d+|index|id|image_id")
KINDS = {"logit": "logits", "logits": "logits", "prob": "probs", "probs": "probs", "probability": "probs"}
KIND_PREFIX = re.compile(rf"({'|'.join(KINDS)})[ _./:\d-]", re.IGNORECASE)
CLASS_PREFIX = re.compile(rf"({'|'.join(KINDS)}|p|class|score)(?:[ _./:-]|$|(?=\d))", re.IGNORECASE)
NUMBERED_HEADER = re.compile(r"(\D*)(\d+)")
STATISTIC_NAME = re.compile(
    r"max|min|mean|sum|std|var|norm|margin|gap|entropy|top_?\d*|true|label|target|pred(icted|iction)?",
    re.IGNORECASE,
)
FRACTION = re.compile(r"[-+−]?(\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|\d+e-\d+)%?", re.IGNORECASE)
NUMBER = re.compile(r"[-+−]?([\d.,]+(e[-+]?\d+)?|inf(inity)?|nan) ?%?", re.IGNORECASE)
SPLIT_NAME = re.compile(r"train(ing)?|val(id(ation)?)?|test|id|ood(/.*)?", re.IGNORECASE)
MIN_TEXT_ROW_COUNT = 5

Sample = Sequence[Sequence[str]]


@dataclass
class Layout:
    """The roles of the columns, which are identified by their indices in the header."""

    label_columns: list[int]
    """The first holds the labels. Any others must be equivalent to it."""
    split_column: int | None
    image_name_columns: list[int]
    value_columns: list[int]
    """In class order."""
    ranked_class_columns: list[int]
    """For each value column, the column that names its class in each row, as timm's `index_<k>`; or empty."""
    kind: str | None
    classes: Classes
    has_uniform_headers: bool
    """Whether the headers of `value_columns` follow one pattern, which shows that all are classes."""
    may_be_ranked: bool
    """Whether the headers of `value_columns` could be ranks instead of classes."""


def detect_layout(header: Sequence[str], sample: Sample, ignore: Sequence[str], kind: str | None) -> Layout:
    """Assign roles to the columns not in `ignore`. `kind` is `logits`, `probs`, or None if unspecified."""
    for name in set(ignore) - set(header):
        raise UserError(f"--ignore: there is no column '{name}'. {format_suggestion(name, header)}")
    names = {index: name.lower() for index, name in enumerate(header) if name not in ignore}
    # A class may be called "file" or "target". Its column holds fractions.
    metadata = {
        index: name
        for index, name in names.items()
        if name in ("label", "split")
        or INDEX_HEADER.fullmatch(name)
        or (name in (*LABEL_HEADERS, *IMAGE_NAME_HEADERS) and not _has_fractions(sample, index))
    }
    label_columns = _find_columns(metadata, LABEL_HEADERS)
    candidates = [index for index in names if index not in metadata]
    columns = _select_value_columns(header, candidates, sample, kind)
    if not (label_columns and columns and sample):
        raise UserError("It needs a label column, a column for each class, and at least one row.")
    for name, count in Counter(header[index] for index in columns).items():
        if count > 1:
            raise UserError(f"It has two columns named '{name}'. Keep one.")

    prefix = _find_common_prefix([header[index] for index in columns])
    suffixes = {index: header[index].removeprefix(prefix) for index in columns}
    numbers = _parse_numbers(suffixes)
    is_sequence = sorted(numbers.values()) == list(range(len(columns)))
    if is_sequence:  # as in p0, p1, p10, p2
        columns = sorted(columns, key=numbers.__getitem__)
    if len(columns) == 1:
        _check_single_column(header[columns[0]], numbers.get(columns[0]), metadata, sample)
    others = {index: header[index] for index in candidates if index not in suffixes}
    ranks = [numbers[index] for index in columns if numbers]
    may_be_ranked = bool(ranks) and max(ranks) <= len(columns) and not is_integer(header[columns[0]])
    ranked = _find_ranked_class_columns(others, ranks, sample, label_columns[0]) if may_be_ranked else []
    return Layout(
        label_columns=label_columns,
        split_column=next(iter(_find_columns(metadata, ["split"])), None),
        image_name_columns=[i for name in IMAGE_NAME_HEADERS for i in metadata if metadata[i] == name],
        value_columns=columns,
        ranked_class_columns=ranked,
        kind=KINDS.get(prefix.rstrip(" _./:-").lower()),
        classes=_create_header_classes(header, columns, suffixes, numbers),
        has_uniform_headers=bool(numbers) or (bool(prefix) and not _has_statistic(list(suffixes.values()))),
        may_be_ranked=may_be_ranked,
    )


def _has_fractions(sample: Sample, column: int) -> bool:
    return any(FRACTION.fullmatch(row[column].strip()) for row in sample)


def _has_statistic(suffixes: Sequence[str]) -> bool:
    """Return whether a prefixed column may be a summary of the others, such as `logit_max`."""
    return any(map(is_integer, suffixes)) or any(map(STATISTIC_NAME.fullmatch, suffixes))


def _find_columns(columns: Mapping[int, str], names: Sequence[str]) -> list[int]:
    for name in names:
        if (count := list(columns.values()).count(name)) > 1:
            raise UserError(f"It has {count} columns named '{name}'. Keep one.")
    return [index for name in names for index in columns if columns[index] == name]


def _is_text_column(sample: Sample, column: int) -> bool:
    """Return whether `column` is non-numeric. Split names do not count: skipping them merges splits."""
    cells = {row[column].strip() for row in sample} - {""}
    return (
        len(sample) >= MIN_TEXT_ROW_COUNT
        and bool(cells)
        and not any(NUMBER.fullmatch(cell) or SPLIT_NAME.fullmatch(cell) for cell in cells)
    )


def _select_value_columns(
    header: Sequence[str], candidates: list[int], sample: Sample, kind: str | None
) -> list[int]:
    """Return the `candidates` with a logit or probability prefix, or else all non-text ones."""
    columns_by_kind = defaultdict(list)
    for index in candidates:
        if match := KIND_PREFIX.match(header[index]):
            columns_by_kind[KINDS[match[1].lower()]].append(index)
    groups = {name: columns for name, columns in columns_by_kind.items() if len(columns) > 1}
    if not groups:
        return [index for index in candidates if not _is_text_column(sample, index)]
    if len(groups) == 1:
        return next(iter(groups.values()))
    if kind is None:
        raise UserError("It has columns of logits and of probabilities. Select one with --logits or --probs.")
    return groups[kind]


def _find_common_prefix(headers: Sequence[str]) -> str:
    matches = [CLASS_PREFIX.match(name) for name in headers]
    prefixes = {match[0] if match else "" for match in matches}
    return prefixes.pop() if len(prefixes) == 1 else ""


def _parse_numbers(names: Mapping[int, str]) -> dict[int, int]:
    """Return the numeric suffix of each of `names` if all share one stem, or else an empty dict."""
    matches = {index: match for index, name in names.items() if (match := NUMBERED_HEADER.fullmatch(name))}
    if len(matches) < len(names) or len({match[1] for match in matches.values()}) > 1:
        return {}
    return {index: int(match[2]) for index, match in matches.items()}


def _check_single_column(name: str, number: int | None, metadata: Mapping[int, str], sample: Sample) -> None:
    if number == 0:
        raise UserError(f"A single column must be that of class 1, and '{name}' is not. Give both classes.")
    for index in (index for index in metadata if metadata[index] == "index"):
        if len(sample) > 2 and {row[index].strip() for row in sample} <= {"0", "1"}:
            raise UserError(
                f"'{name}' may be the score of the class in the column 'index', as timm writes with "
                "--topk 1. Give a column for each class. If it is that of class 1, add --ignore index."
            )


def _create_header_classes(
    header: Sequence[str], columns: Sequence[int], suffixes: Mapping[int, str], numbers: Mapping[int, int]
) -> Classes:
    if len(columns) == 1:
        return create_classes(list_index_names(1))
    names, aliases = [suffixes[index] for index in columns], [[header[index] for index in columns]]
    if not numbers or is_integer(names[0]):
        return create_classes(names, aliases)
    # The label of `c3` may be 3. That of `n01440764` may be an index, which no such number can equal.
    aliases.append([str(numbers[index]) for index in columns])
    return Classes(names, aliases, accepts_indices=min(numbers.values()) > len(columns))


def _find_ranked_class_columns(
    headers: Mapping[int, str], ranks: Sequence[int], sample: Sample, label_column: int
) -> list[int]:
    """Find `index_<k>`, or columns of class names such as `label_<k>`, for each k in `ranks`.

    Where there are both, select the group that spells the classes as the labels do.
    """
    columns_by_stem: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in headers.items():
        if match := NUMBERED_HEADER.fullmatch(name):
            columns_by_stem[match[1].rstrip(" _./:-").lower()][int(match[2])] = index
    labels, match_counts = {row[label_column].strip() for row in sample}, {}
    for stem, columns_by_rank in columns_by_stem.items():
        if columns_by_rank.keys() == set(ranks):
            columns = tuple(columns_by_rank[rank] for rank in ranks)
            cells = {row[index].strip() for row in sample for index in columns}
            if stem == "index" or not any(is_integer(cell) or FRACTION.fullmatch(cell) for cell in cells):
                match_counts[columns] = (len(cells & labels), stem == "index")
    return list(max(match_counts, key=match_counts.__getitem__, default=()))
