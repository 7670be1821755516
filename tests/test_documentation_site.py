"""The settings and extension of the documentation site, on small sets of pages."""

import html
import re
import sys
from pathlib import Path

import pytest
from sphinx.cmd.build import build_main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def build_site(tmp_path, monkeypatch):
    """Return a function that builds pages, given as {name: text}, and returns the strict build's status."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def build_pages(pages):
        for name, text in pages.items():
            (tmp_path / f"{name}.md").write_text(text, encoding="utf-8")
        options = ["--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs"]
        return build_main(list(map(str, [*options, tmp_path, tmp_path / "site"])))

    return build_pages


def test_the_navigation_includes_a_page_that_the_index_omits(build_site, tmp_path):
    index = "# Home\n\n## Guides\n\n- [Listed](listed.md): a description\n"
    assert build_site({"index": index, "listed": "# First\n", "unlisted": "# Second\n"}) == 0
    page = (tmp_path / "site/listed.html").read_text(encoding="utf-8")
    navigation = re.search(r'<div class="sidebar-tree">(.*?)</div>', page, re.S)[1]
    assert re.sub("<.*?>", " ", navigation).split() == ["Guides", "Listed", "More", "pages", "Second"]


@pytest.mark.parametrize("target", ["missing.md", "other.md#missing", "../conf/missing.yaml"])
def test_a_broken_link_fails_the_build(build_site, capsys, target):
    assert build_site({"index": f"# Home\n\n[A link]({target})\n", "other": "# Other\n"}) == 1
    assert "missing" in capsys.readouterr().err


def test_the_config_reference_has_every_file_and_receives_the_links_into_conf(build_site, tmp_path):
    index = "# Home\n\n[All](../conf/), [one](../conf/method/llla.yaml) and [a directory](../tests)\n"
    assert build_site({"index": index, "config-reference": "# Config reference\n"}) == 0
    home, reference = (
        (tmp_path / f"site/{name}.html").read_text(encoding="utf-8") for name in ("index", "config-reference")
    )
    for anchor in ("conf", "conf-method-llla-yaml"):
        assert f'href="config-reference.html#{anchor}"' in home and f'id="{anchor}"' in reference
    text = html.unescape(re.sub("<.*?>", "", reference))
    assert "LastLayerLaplace: " in text
    for path in (ROOT / "conf").rglob("*.yaml"):
        assert path.read_text(encoding="utf-8").strip() in text, path
