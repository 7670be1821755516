"""Parses command-line overrides, adding the quotes that Hydra's grammar requires around paths."""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from uq_bench.core.errors import UserError

DIRECTORY_KEYS = {"paths.data", "paths.store", "hydra.run.dir", "hydra.sweep.dir"}
SWEEPABLE_PATH_KEYS = {"backbone.name", "backbone.weights", "dataset.root", "objective.outliers"}


def parse_override(parser: OverridesParser, argument: str, multirun: bool) -> Override:
    """Parse one `key=value` argument. With `multirun`, commas may separate the paths of a sweep."""
    key, equals, value = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"'{argument}' is neither a command nor a setting of the form key=value. See --help.")
    line = key + equals + _quote_paths(key.lstrip("+"), value, multirun)
    try:
        return parser.parse_overrides([line])[0]
    except HydraException:
        example = f"{key}=['one','two']" if value.startswith("[") else f"{key}={quote_value(value)}"
        raise UserError(
            f'Cannot parse {argument}. Quote values with special characters: "{example}"'
        ) from None


def quote_value(text: str) -> str:
    """Quote `text`, unless Hydra already parses it as the same string."""
    if re.fullmatch(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z/][\w./-]*", text, re.ASCII):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _quote_paths(key: str, value: str, multirun: bool) -> str:
    if value == "null" or re.search(r"""^\[?['"]|\$\{""", value):
        return value
    if key in DIRECTORY_KEYS | SWEEPABLE_PATH_KEYS:
        is_single_path = key in DIRECTORY_KEYS or not multirun or Path(value).expanduser().exists()
        return ",".join(map(quote_value, [value] if is_single_path else value.split(",")))
    if key == "suite.ood" and re.fullmatch(r"""\[[^]['"]+]""", value):
        return f"[{','.join(quote_value(name.strip()) for name in value[1:-1].split(','))}]"
    return value
