"""Tab completion, with Hydra's shell scripts. It does not import torch."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.completion_plugin import CompletionPlugin
from omegaconf import OmegaConf

from uq_bench.config.composer import Composer
from uq_bench.config.hydra_settings import is_supported_key
from uq_bench.config.validation import list_keys
from uq_bench.core.errors import UserError

INTERNAL_GROUPS = {"hydra", "pairing", "score"}
LITERAL_WORD = re.compile(r"[\w=.,/+~@-]+")
"""The scripts pass the candidates through shell expansion, so those with other characters are omitted."""


def run_completion(request: str, commands: Iterable[str], flags: Iterable[str]) -> None:
    """Print the response to `install=SHELL`, `uninstall=SHELL` or `query=SHELL`, which reads `$COMP_LINE`."""
    plugins: dict[str, Any] = {
        cast(Any, plugin).provides(): plugin for plugin in Plugins.instance().discover(CompletionPlugin)
    }
    action, _, shell = request.partition("=")
    if action not in ("install", "uninstall", "query") or shell not in plugins:
        raise UserError(
            f"--shell-completion takes install=SHELL or uninstall=SHELL, not {request}. "
            f"SHELL is one of {', '.join(sorted(plugins))}."
        )
    if action != "query":
        getattr(plugins[shell](None), action)()
        return
    *words, prefix = re.split(r"\s+", os.environ.get("COMP_LINE", "").lstrip())
    try:
        candidates = [*flags, *(commands if len(words) == 1 else ()), *_list_settings(words, prefix)]
    except (UserError, OSError):
        return  # the command reports the error when it is run
    matches = {word for word in candidates if word.startswith(prefix) and LITERAL_WORD.fullmatch(word)}
    print("\n".join(sorted(word for word in matches if prefix or not word.startswith("-"))))


def _list_settings(words: Sequence[str], prefix: str) -> Iterator[str]:
    """Yield the candidates for `prefix`, given the config groups that the preceding `words` select."""
    directories = [
        Path(value).expanduser() for flag, value in pairwise(words) if flag in ("-cd", "--config-dir")
    ]
    composer = Composer(*directories[-1:])
    key, equals, value = prefix.partition("=")
    if equals:
        stem = prefix.removesuffix(value.rpartition(",")[2])
        if composer.is_group(group := key.lstrip("+")):
            yield from (stem + option for option in composer.get_group_options(group))
        elif path := prefix.removeprefix(stem):
            paths = CompletionPlugin.complete_files(path if "/" in path else f"./{path}")
            yield from (stem + (match if "/" in path else match.removeprefix("./")) for match in paths)
        return
    groups = {*composer.get_group_options("", ObjectType.GROUP), "hydra/launcher"} - INTERNAL_GROUPS
    yield from (f"{group}=" for group in groups)
    choices = [word.lstrip("+").partition("=")[::2] for word in words if re.match(r"\+?[\w/]+=.", word)]
    options = [
        f"{group}={option}"
        for group, names in choices
        if composer.is_group(group)
        for option in names.split(",")
    ]
    # Every swept option contributes its keys, with the other groups at their last option.
    for option in options or [""]:
        selection = {line.partition("=")[0]: line for line in [*options, option] if line}
        values: Any = OmegaConf.to_container(composer.get_base_config(tuple(selection.values())))
        for name in filter(is_supported_key, list_keys(values)):
            section, dot, _ = name.removeprefix(prefix).partition(".")
            if name.startswith(prefix) and not name.endswith("_target_"):
                yield prefix + section + (dot or "=")
