"""The bar chart of an audit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Axes,
    Style,
    add_legend,
    format_caption,
    get_color,
    get_or_create_axes,
    get_style_variant,
)
from evenhand._typing import FloatArray
from evenhand.metrics._checks import check_plotted_group_count


class Panel(NamedTuple):
    """One attribute's report."""

    table: pd.DataFrame
    #: The index of the reference group, if the metric is a comparison with it.
    reference_row: int | None

    def format_labels(self, model_count: int, has_prefix: bool) -> list[str]:
        rows = self.table[: len(self.table) // model_count]
        prefix = f"{format_caption(rows['attribute'].iloc[0])}: " if has_prefix else ""
        return [
            f"{prefix}{format_caption(group)}{' (reference)' if row == self.reference_row else ''}"
            for row, group in enumerate(rows["group"])
        ]


def plot_bars(
    panels: list[Panel], metric: str, title: str, model_count: int, ax: Axes | None
) -> Axes:
    panel_sizes = [len(panel.table) // model_count for panel in panels]
    group_count = sum(panel_sizes)
    check_plotted_group_count(group_count, "report()")
    labels = [
        label for panel in panels for label in panel.format_labels(model_count, len(panels) > 1)
    ]
    line_count = 1 + max(label.count("\n") for label in labels)
    group_height = max(0.2 * model_count + 0.12, 0.19 * line_count)
    ax = get_or_create_axes(ax, 8, 1.8 + group_count * group_height)
    bar_height = 0.8 / model_count
    bars = []
    for model_index in range(model_count):
        rows = pd.concat(
            panel.table[model_index * size :][:size]
            for panel, size in zip(panels, panel_sizes, strict=True)
        )
        values = rows[metric].to_numpy()
        positions = np.arange(group_count) - 0.4 + (model_index + 0.5) * bar_height
        style: Style = {
            "color": get_color(model_index),
            "hatch": get_style_variant(model_index, ["", "//", ".."]),
        }
        widths = np.where(np.isfinite(values), values, np.nan)
        bars.append(ax.barh(positions, widths, bar_height, **style))
        _annotate_bars(ax, rows, metric, positions)

    table = panels[0].table
    if panels[0].reference_row is not None:
        ax.axvline(float(metric == "di"), color="0.3", linewidth=1, linestyle="--")
    for panel_end in np.cumsum(panel_sizes[:-1]):
        ax.axhline(panel_end - 0.5, color="0.7", linewidth=1)
    ax.set_yticks(range(group_count), labels, **VERBATIM_TEXT_STYLE)
    ax.set(ylim=(group_count - 0.5, -0.5), xlabel=title.capitalize())
    if len(panels) == 1:
        ax.set_ylabel(format_caption(table["attribute"].iloc[0]), **VERBATIM_TEXT_STYLE)
    ax.set_title(
        f"Favourable outcome: {format_caption(table.attrs['pos_label'])}", **VERBATIM_TEXT_STYLE
    )
    models = [format_caption(model) for model in table["model"][:: panel_sizes[0]]]
    add_legend(ax, bars, models, {"loc": "upper left", "bbox_to_anchor": (1, 1)})
    return ax


def _annotate_bars(ax: Axes, rows: pd.DataFrame, metric: str, positions: FloatArray) -> None:
    """Label the values that are not finite, and draw the intervals of the others."""
    values = rows[metric].to_numpy()
    is_finite = np.isfinite(values)
    for position, value in zip(positions[~is_finite], values[~is_finite], strict=True):
        ax.text(0, position, " undefined" if np.isnan(value) else " infinite", va="center", size=8)
    if f"{metric}_low" in rows:
        low = rows[f"{metric}_low"][is_finite]
        high = rows[f"{metric}_high"].clip(upper=10)[is_finite]
        ax.hlines(positions[is_finite], low, high, color="black", linewidth=1)
