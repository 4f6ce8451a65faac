"""Sphinx configuration for `make docs`.

The source directory is the repository root, so that relative links between Markdown files work
both on the site and in the repository.
"""

import sys
from pathlib import Path

import evenhand

SITE_DIRECTORY = Path(__file__).resolve().parent / "_site"
sys.path.insert(0, str(SITE_DIRECTORY))

project = "evenhand"
release = evenhand.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "api_links",
    "mathml",
    "navigation",
]

root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "docs/**",
    "tests/support/data/*.md",
    "python/evenhand/datasets/*.md",
]
exclude_patterns = [".*", "build", "target", "docs/_site"]
templates_path = [str(SITE_DIRECTORY / "templates")]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
# As on GitHub, "$5 and $6" is not a formula.
myst_dmath_allow_space = False
myst_dmath_allow_digits = False
smartquotes = False

default_role = "literal"
autosummary_ignore_module_all = False
# The docstrings give the types. The annotations name private aliases.
autodoc_typehints = "none"
numpydoc_show_class_members = False
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_math_renderer = "mathml"
html_static_path = ["_site/static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
