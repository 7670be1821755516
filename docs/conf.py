"""The Sphinx settings of the documentation site, which `make docs` builds."""

import sys
from importlib.metadata import version as get_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "uq_bench"
release = get_version("uq-bench")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_extension"]

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
highlight_language = "text"
myst_heading_anchors = 4  # GitHub's anchors, so that a link works in both places

default_role = "literal"  # docstrings mark code with single backticks
autodoc_default_options = {"undoc-members": True}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"
