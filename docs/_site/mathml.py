"""Sphinx extension: convert formulas to MathML at build time, so the site needs no CDN."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata
from sphinx.writers.html5 import HTML5Translator

logger = logging.getLogger(__name__)


def convert_formula(node: nodes.Element, display: str) -> str:
    markup = convert(node.astext(), display=display)
    # latex2mathml copies an unknown command to its output and raises no error.
    if "\\" in markup:
        logger.warning("unknown LaTeX command in %r", node.astext(), location=node)
    return markup


def visit_inline_math(translator: HTML5Translator, node: nodes.math) -> None:
    translator.body.append(convert_formula(node, display="inline"))
    raise nodes.SkipNode


def visit_block_math(translator: HTML5Translator, node: nodes.math_block) -> None:
    translator.body.append(f'<div class="formula">{convert_formula(node, display="block")}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_html_math_renderer(
        "mathml",
        inline_renderers=(visit_inline_math, None),
        block_renderers=(visit_block_math, None),
    )
    return {"parallel_read_safe": True}
