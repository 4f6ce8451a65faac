"""Escaping callers' text, so that matplotlib draws it literally."""

from evenhand._plotting import Style


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, since pandas has no option to disable mathtext."""
    return text.replace("$", r"\$")


def format_legend_label(name: object) -> str:
    """matplotlib omits a label that starts with an underscore, so a space precedes it."""
    text = escape_mathtext(str(name))
    return f" {text}" if text.startswith("_") else text


def escape_text_options(options: Style) -> Style:
    """Return `options` with mathtext escaped in those that are drawn as text."""
    escaped = dict(options)
    for name in options.keys() & {"title", "xlabel", "ylabel", "label"}:
        if isinstance(text := options[name], str):
            escaped[name] = escape_mathtext(text)
        elif isinstance(text, list | tuple):
            escaped[name] = [escape_mathtext(str(item)) for item in text]
    return escaped
