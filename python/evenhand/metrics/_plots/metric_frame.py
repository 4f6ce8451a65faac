"""plot_metric_frame."""

import numpy as np
import pandas as pd

from evenhand._base import set_public_module
from evenhand._formatting import format_values
from evenhand._plotting import Axes, Style, format_caption
from evenhand._typing import Array, FloatArray, Name
from evenhand.metrics._checks import check_plotted_group_count
from evenhand.metrics._metric_frame.frame import MetricFrame
from evenhand.metrics._plots.text import escape_mathtext, escape_text_options, format_legend_label


@set_public_module("evenhand.metrics")
def plot_metric_frame(
    metric_frame: MetricFrame,
    *,
    kind: str = "point",
    metrics: str | list[str] | None = None,
    conf_intervals: str | list[str] | None = None,
    subplots: bool = True,
    plot_ci_labels: bool = False,
    ci_labels_precision: int = 4,
    ci_labels_fontsize: float = 8,
    ci_labels_color: str = "black",
    ci_labels_ha: str = "center",
    ci_labels_legend: str = "Conf. Intervals",
    **kwargs: object,
) -> Axes | Array:
    """Draw a frame's metrics by group, with their intervals.

    Parameters
    ----------
    metric_frame : MetricFrame
    kind : str, default="point"
        "point", or a kind of ``pandas.DataFrame.plot``. Intervals need "point", "line", "bar" or
        "barh".
    metrics : str or list of str, optional
        By default, all that return scalars.
    conf_intervals : str or list of str, optional
        For each of `metrics`, a metric of the frame that returns a pair of bounds. By default,
        the frame's outermost `ci_quantiles`, if it has any.
    subplots : bool, default=True
        Give each metric its own axes.
    plot_ci_labels : bool, default=False
        Write the bounds of the intervals beside them.
    ci_labels_precision, ci_labels_fontsize, ci_labels_color, ci_labels_ha
        Their decimals, size, colour and alignment.
    ci_labels_legend : str, default="Conf. Intervals"
        What the legend calls the intervals.
    **kwargs
        Passed to ``pandas.DataFrame.plot``.

    Returns
    -------
    matplotlib.axes.Axes, or with `subplots` an array of them

    Examples
    --------
    >>> from evenhand.metrics import MetricFrame, plot_metric_frame, selection_rate
    >>> rows = {"y_true": None, "y_pred": [1, 0, 1, 1], "sensitive_features": list("aabb")}
    >>> frame = MetricFrame(metrics=selection_rate, **rows)
    >>> len(plot_metric_frame(frame, kind="bar"))
    1
    """
    if not isinstance(metric_frame, MetricFrame):
        raise ValueError(f"metric_frame must be a MetricFrame; got {type(metric_frame).__name__}.")
    table = pd.DataFrame(metric_frame.by_group)
    check_plotted_group_count(len(table), "by_group")
    numeric = list(table.select_dtypes(["number", "bool"]))
    names = numeric if metrics is None else _check_column_names("metrics", metrics, numeric)
    if not names:
        raise ValueError("There is no metric to draw that returns scalars.")
    if conf_intervals is None:
        intervals = _get_bootstrap_intervals(metric_frame, names)
    else:
        intervals = _read_interval_columns(table, names, conf_intervals)

    style: Style = {"linestyle": "", "marker": "o"} if kind == "point" else {"kind": kind}
    if has_points := kind in ("point", "line"):
        style |= {"xticks": range(len(table)), "xlim": (-0.5, len(table) - 0.5)}
        style["rot"] = 90 if len(table) > 4 else 0
    options = style | escape_text_options(kwargs)
    axes = _format_table(table, names).plot(subplots=subplots, **options)
    panels = list(np.ravel(axes))
    if "ax" not in kwargs:
        panels[0].figure.set_layout_engine("constrained")
    if not intervals or not (has_points or kind in ("bar", "barh")):
        return axes

    is_horizontal = kind == "barh"
    text_style: Style = {"size": ci_labels_fontsize, "color": ci_labels_color, "ha": ci_labels_ha}
    for metric_index, bounds in enumerate(intervals):
        ax = panels[metric_index if subplots else 0]
        positions = np.arange(len(table), dtype=float)
        if not has_points:
            bars = ax.containers[-1 if subplots else metric_index - len(names)]
            positions = np.array([bar.get_center()[int(is_horizontal)] for bar in bars])
        label = format_legend_label(ci_labels_legend) if subplots or metric_index == 0 else None
        # Quantiles need not enclose the value, so these are lines and not error bars.
        draw_lines = ax.hlines if is_horizontal else ax.vlines
        draw_lines(positions, *bounds, color="black", label=label)
        if kwargs.get("legend", True):
            ax.legend()
        if plot_ci_labels:
            _label_bounds(ax, positions, bounds, is_horizontal, ci_labels_precision, text_style)
    return axes


def _format_table(table: pd.DataFrame, names: list[Name]) -> pd.DataFrame:
    """Return the columns `names` as floats, with labels that are ready to draw."""
    groups = [escape_mathtext(format_caption(group)) for group in table.index]
    index = pd.Index(groups, name=escape_mathtext(format_caption(tuple(table.index.names), 80)))
    return pd.DataFrame(table[names].to_numpy(float), index, [*map(format_legend_label, names)])


def _label_bounds(
    ax: Axes,
    positions: FloatArray,
    bounds: FloatArray,
    is_horizontal: bool,
    precision: int,
    style: Style,
) -> None:
    ax.margins(0.15)
    for values, alignment in zip(bounds, ("top", "bottom"), strict=True):
        for position, value in np.c_[positions, values][np.isfinite(values)]:
            x, y = (value, position) if is_horizontal else (position, value)
            ax.text(x, y, f"{value:.{precision}f}", va=alignment, **style)


def _check_column_names(parameter: str, requested: object, available: list[Name]) -> list[Name]:
    names = list(requested) if isinstance(requested, list | tuple) else [requested]
    if unknown := [name for name in names if name not in available]:
        raise ValueError(
            f"{parameter} has {format_values(unknown)}; expected any of {format_values(available)}."
        )
    return names


def _get_bootstrap_intervals(frame: MetricFrame, names: list[Name]) -> list[FloatArray]:
    """Return, for each metric, a row of lower bounds and a row of upper bounds."""
    if not (quantiles := frame.ci_quantiles):
        return []
    tables = frame.by_group_ci
    low = pd.DataFrame(tables[np.argmin(quantiles)])
    high = pd.DataFrame(tables[np.argmax(quantiles)])
    return [np.array([low[name], high[name]]) for name in names]


def _read_interval_columns(
    table: pd.DataFrame, names: list[Name], conf_intervals: object
) -> list[FloatArray]:
    """Return the bounds in the columns `conf_intervals`, as `_get_bootstrap_intervals` does."""
    columns = _check_column_names("conf_intervals", conf_intervals, list(table))
    if len(columns) != len(names):
        raise ValueError(
            f"conf_intervals needs one name for each of the metrics {format_values(names)}."
        )
    intervals = []
    for column in columns:
        pairs = [
            [np.nan] * 2 if np.ndim(value) == 0 and pd.isna(value) else value
            for value in table[column]
        ]
        if any(np.shape(pair) != (2,) or pair[0] > pair[1] for pair in pairs):
            raise ValueError(f"The metric {column!r} must return a low end and then a high end.")
        intervals.append(np.array(pairs, float).T)
    return intervals
