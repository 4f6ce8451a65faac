"""Sphinx extension: link each public name in code font to its page in the API reference."""

import importlib

from docutils import nodes
from sphinx.addnodes import desc_signature, pending_xref
from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

PACKAGES = ("metrics", "postprocessing", "preprocessing", "datasets", "exceptions")
#: These functions share their names with report columns.
AMBIGUOUS_NAMES = ("count", "selection_rate")
QUALIFIED_NAMES = {
    name: f"evenhand.{package}.{name}"
    for package in PACKAGES
    for name in importlib.import_module(f"evenhand.{package}").__all__
    if name not in AMBIGUOUS_NAMES
}
UNLINKED_PARENTS = (nodes.reference, nodes.title, pending_xref, desc_signature)


def link_public_names(app: Sphinx, document: nodes.document) -> None:
    for literal in list(document.findall(nodes.literal)):
        target = QUALIFIED_NAMES.get(literal.astext())
        if target is None or isinstance(literal.parent, UNLINKED_PARENTS):
            continue
        # With refwarn, a public name without a page fails the build.
        link = pending_xref(refdomain="py", reftype="obj", reftarget=target, refwarn=True)
        literal.parent.replace(literal, link)
        link.append(literal)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("doctree-read", link_public_names)
    return {"parallel_read_safe": True}
