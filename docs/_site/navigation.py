"""Sphinx extension: build the sidebar from the "Manual" table of README.md.

The Markdown files then need no Sphinx directive. A page that the table omits fails the build.
"""

import re
import shutil

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

#: The generated API reference follows this page in the sidebar.
API_OVERVIEW = "docs/api.md"
API_REFERENCE = "docs/reference.rst"


def format_toctree(caption: str, links: str) -> str:
    paths = re.findall(r"\]\(([^)#]+\.md)\)", links)
    if API_OVERVIEW in paths:
        paths.insert(paths.index(API_OVERVIEW) + 1, API_REFERENCE)
    return "\n".join(
        ["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *paths, "```", ""]
    )


def add_navigation(app: Sphinx, document_name: str, source: list[str]) -> None:
    if document_name == app.config.root_doc:
        manual_section = source[0].split("\n## Manual\n")[1]
        for caption, links in re.findall(r"^\| (.+?) \| (\[.+) \|$", manual_section, re.MULTILINE):
            source[0] += format_toctree(caption, links)
    elif document_name.startswith(("tests/", "python/")):
        # Data licences are linked from other pages, and are not in the sidebar.
        source[0] = "---\norphan: true\n---\n" + source[0]


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        shutil.copyfile(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", write_index_page)
    return {"parallel_read_safe": True}
