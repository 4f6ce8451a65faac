"""The plot of the bias metric and the loss against the threshold."""

from itertools import compress

import numpy as np
import pandas as pd

from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Artist,
    Axes,
    Style,
    add_legend,
    format_caption,
    get_color,
    get_or_create_axes,
)
from evenhand._statistics.confusion import BIAS_METRICS
from evenhand.postprocessing._reject_option.rule import RejectOptionRule


def plot_adjustment_curve(
    pipeline: ScorePipeline, rule: RejectOptionRule, curve: pd.DataFrame, ax: Axes | None
) -> Axes:
    ax = get_or_create_axes(ax, 8, 5)
    loss_ax = ax.twinx()
    entries: dict[str, Artist] = {}
    for index, (direction, rows) in enumerate(curve.groupby("direction")):
        style: Style = {"color": get_color(index), "marker": "." if len(rows) < 50 else None}
        loss_rows = rows.dropna(subset="loss")
        (entries[f"Metric, favouring {direction}"],) = ax.plot(
            rows["threshold"], rows["metric"], **style
        )
        (entries[f"Loss, favouring {direction}"],) = loss_ax.plot(
            loss_rows["threshold"], loss_rows["loss"], ":", **style
        )
    bottom, top = _compute_y_limits(rule, curve["metric"])
    ax.set_ylim(bottom, top)
    bound = rule.problem.bound
    entries["Range"] = ax.axhspan(bound.low, min(bound.high, top), color="0.88", zorder=0)
    if rule.adjustment:
        threshold = rule.adjustment.threshold
        entries[f"Chosen: {threshold:.4g}"] = ax.axvline(threshold, color="black", linewidth=1)
        if rule.metric_value is not None:
            ax.plot(threshold, rule.metric_value, "o", color="black")
    ax.set(xlabel="Threshold on certainty", ylabel=BIAS_METRICS[rule.metric].title.capitalize())
    loss_ax.set_ylabel("Loss")
    reference_groups = "; ".join(map(format_caption, compress(pipeline.groups, rule.sides)))
    pos_label = format_caption(pipeline.model.classes.pos_label)
    ax.set_title(
        f"Reference: {format_caption(reference_groups, 60)}. Favourable outcome: {pos_label}",
        **VERBATIM_TEXT_STYLE,
    )
    legend_options = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": 3}
    add_legend(ax, list(entries.values()), list(entries), legend_options)
    return ax


def _compute_y_limits(rule: RejectOptionRule, metric: pd.Series) -> tuple[float, float]:
    bound = rule.problem.bound
    required_values = [bound.low, rule.metric_value or bound.low]
    values = np.append(metric[np.isfinite(metric)], required_values)
    bottom = values.min()
    # A ratio diverges at high thresholds, which would compress the rest of the curve.
    top = min(values.max(), max(2.5, 1.2 * max(required_values)))
    if np.isfinite(bound.high):
        top = max(top, bound.high)
    margin = 0.05 * (top - bottom) or 0.05
    return bottom - margin, top + margin
