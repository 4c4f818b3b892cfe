import tomllib
from pathlib import Path

project = "labeledsim"
_metadata = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
version = release = _metadata["project"]["version"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # So that links to headings work both here and on a git host.
autodoc_default_options = {"members": True}
autodoc_typehints = "none"  # The docstrings give the types in words.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False


def _keep_bars(app, what, name, member, options, lines):
    """In our docstrings |x| is an absolute value, and never a substitution."""
    lines[:] = [
        line if line.startswith((">>>", "...")) else line.replace("|", r"\|") for line in lines
    ]


def setup(app):
    app.connect("autodoc-process-docstring", _keep_bars)
