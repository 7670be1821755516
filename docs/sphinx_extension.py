"""Generates the navigation and the config reference, so that the pages remain plain Markdown."""

import inspect
import pkgutil
import re
from collections.abc import Iterable
from pathlib import Path

from sphinx.application import Sphinx

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
CONFIG_DIRECTORY = REPOSITORY_DIRECTORY / "conf"


def format_navigation(index_text: str, page_names: Iterable[str]) -> str:
    """Return a toctree of the pages listed under each heading of `index_text`, and one of all other pages."""
    _, *parts = re.split(r"^## (.*)", index_text, flags=re.M)
    sections = {
        caption: re.findall(r"^- \[(.+?)]\(([\w/-]+)\.\w+\)", text, re.M)
        for caption, text in zip(parts[::2], parts[1::2], strict=True)
    }
    listed_names = {"index", *(name for links in sections.values() for _, name in links)}
    entries = {caption: [f"{title} <{name}>" for title, name in links] for caption, links in sections.items()}
    entries["More pages"] = sorted(set(page_names) - listed_names)
    return "".join(
        "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *lines, "```", ""])
        for caption, lines in entries.items()
        if lines
    )


def format_config_reference() -> str:
    """Return a section for each group in `conf/`, with a subsection for each of its files."""
    root_file = CONFIG_DIRECTORY / "config.yaml"
    parts = [_format_heading(CONFIG_DIRECTORY, "## config.yaml"), _format_config_file(root_file, "")]
    for directory in sorted({path.parent for path in CONFIG_DIRECTORY.glob("*/**/*.yaml")}):
        group = directory.relative_to(CONFIG_DIRECTORY).as_posix()
        parts.append(_format_heading(directory, f"## {group}"))
        parts += [_format_config_file(path, f"### {path.stem}") for path in sorted(directory.glob("*.yaml"))]
    return "".join(parts)


def _format_heading(path: Path, heading: str) -> str:
    """Return `heading`, with the path relative to the repository as its link target."""
    return f"\n({path.relative_to(REPOSITORY_DIRECTORY).as_posix()})=\n{heading}\n"


def _format_config_file(path: Path, heading: str) -> str:
    """Return the YAML with its comments, and the docstring of each built-in `_target_` as plain text."""
    text = path.read_text(encoding="utf-8").strip()
    targets = map(pkgutil.resolve_name, re.findall(r"_target_: (uq_bench[\w.]+)", text))
    docstrings = [f"{cls.__name__}: {inspect.cleandoc(cls.__doc__)}" for cls in targets if cls.__doc__]
    blocks = [f"\n```yaml\n{text}\n```\n", *(f"\n````text\n{docstring}\n````\n" for docstring in docstrings)]
    return _format_heading(path, heading) + "".join(blocks)


def redirect_repository_links(text: str) -> str:
    """Point links into `conf/` at the config reference, and unlink other directories of the repository.

    Links to other files are unchanged: Sphinx copies their targets into the site.
    """

    def redirect_link(match: re.Match[str]) -> str:
        title, path = match.groups()
        if Path(path).parts[0] == CONFIG_DIRECTORY.name:
            return f"[{title}](#{path})"
        return title if (REPOSITORY_DIRECTORY / path).is_dir() else match[0]

    return re.sub(r"\[([^][]+)]\(\.\./([^)]+?)/?\)", redirect_link, text)


def expand_page(app: Sphinx, page_name: str, source: list[str]) -> None:
    source[0] = redirect_repository_links(source[0])
    if page_name == "index":
        source[0] += format_navigation(source[0], app.env.found_docs)
    elif page_name == "config-reference":
        source[0] += format_config_reference()


def setup(app: Sphinx) -> None:
    app.connect("source-read", expand_page)
