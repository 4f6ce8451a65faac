"""Shared plotting utilities. matplotlib is imported only when a plot is drawn."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import matplotlib.artist
    import matplotlib.axes
    import matplotlib.container
    import matplotlib.figure
    import matplotlib.lines

# Aliases are evaluated lazily, so `inspect.signature` works on a plot without importing matplotlib.
type Artist = matplotlib.artist.Artist
type Axes = matplotlib.axes.Axes
type Container = matplotlib.container.Container
type Figure = matplotlib.figure.Figure
type Line2D = matplotlib.lines.Line2D
#: Keywords for matplotlib.
type Style = dict[str, Any]
#: Okabe and Ito's colorblind-safe palette, without the pale yellow.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
#: Prevents matplotlib from parsing a name such as "$10k-$50k" as mathtext.
VERBATIM_TEXT_STYLE: Style = {"parse_math": False, "usetex": False}


def create_figure(width: float, height: float) -> Figure:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib, which evenhand's plot extra installs.") from error
    return pyplot.figure(figsize=(width, height), layout="constrained")


def get_or_create_axes(ax: Axes | None, width: float, height: float) -> Axes:
    return create_figure(width, height).subplots() if ax is None else ax


def show_figures() -> None:
    from matplotlib import pyplot

    pyplot.show()


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def get_style_variant(index: int, options: Sequence[str]) -> str:
    """Return a line style, marker or hatch that changes each time the color cycle repeats."""
    return options[index // len(COLORS) % len(options)]


def format_caption(value: object, width: int = 32) -> str:
    """Return the name of a group, column or model as text, wrapped at `width` characters."""
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text if len(text) <= width else textwrap.fill(text, width, max_lines=3, placeholder="…")


def add_legend(
    ax: Axes, handles: Sequence[Artist | Container], labels: Sequence[str], placement: Style
) -> None:
    # The text is set afterwards, because matplotlib drops labels that start with an underscore.
    legend = ax.legend(handles, [" "] * len(labels), frameon=False, **placement)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **VERBATIM_TEXT_STYLE)
