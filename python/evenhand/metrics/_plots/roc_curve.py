"""plot_roc_curve_by_group."""

import numpy as np
from sklearn.metrics import auc, roc_curve

from evenhand._base import set_public_module
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.inputs import Inputs
from evenhand._data.missing_values import MissingValueCounts
from evenhand._data.partitions import Partitions
from evenhand._data.targets import check_binary_labels, find_positive_label
from evenhand._data.weights import check_total_weight
from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Axes,
    Line2D,
    Style,
    add_legend,
    format_caption,
    get_color,
    get_or_create_axes,
    get_style_variant,
)
from evenhand._statistics.confusion import UNLABELED
from evenhand._typing import Mask, TableLike
from evenhand.metrics._checks import check_plotted_group_count
from evenhand.metrics._metric_frame.rows import MetricRows


@set_public_module("evenhand.metrics")
def plot_roc_curve_by_group(
    y_true: TableLike,
    y_score: TableLike,
    *,
    sensitive_features: TableLike,
    ax: Axes | None = None,
    plot_overall: bool = True,
    plot_chance_level: bool = True,
    pos_label: object = None,
    title: str | None = None,
) -> Axes:
    """Draw each group's ROC curve, with its area in the legend.

    Parameters
    ----------
    y_true : vector of shape (n_samples,)
    y_score : vector of shape (n_samples,)
        Greater for the positive class.
    sensitive_features : vector or table with n_samples rows
        Several columns form one group for each observed combination.
    ax : matplotlib.axes.Axes, optional
    plot_overall, plot_chance_level : bool, default=True
        Also draw the curve of all rows, and the diagonal.
    pos_label : label, optional
        Required unless the labels are 0/1, -1/1 or booleans.
    title : str, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from evenhand.metrics import plot_roc_curve_by_group
    >>> y_true, y_score = [0, 1, 0, 1], [0.1, 0.9, 0.6, 0.6]
    >>> ax = plot_roc_curve_by_group(y_true, y_score, sensitive_features=list("aabb"))
    >>> [text.get_text() for text in ax.get_legend().get_texts()][-2:]
    ['a (AUC = 1.00)', 'b (AUC = 0.50)']
    """
    inputs = Inputs(X={"y_true": y_true, "y_pred": y_score}, sensitive_features=sensitive_features)
    rows = MetricRows.concatenate(Partitions(MetricRows.from_inputs, inputs).gather())
    labels = rows.labels
    scores = rows.read_numbers("y_pred")
    if labels is None or scores is None:
        raise ValueError("y_true and y_score must each be a single column.")
    if not np.isfinite(scores).all():
        raise ValueError("y_score contains NaN, infinity or another missing value.")
    check_plotted_group_count(len(rows.subgroups.categories), "MetricFrame")
    if pos_label is None:
        check_binary_labels(labels.categories, "y_true")
    label_codes = labels.encode_labels(
        find_positive_label(pos_label, labels.categories)
    ).to_row_codes()
    group_codes = rows.subgroups.codes.to_row_codes()
    has_group = group_codes != MISSING_CODE
    has_label = label_codes != UNLABELED
    check_total_weight(int(np.count_nonzero(has_group & has_label)))
    MissingValueCounts(
        ungrouped_count=int((~has_group).sum()), unlabeled_count=int((has_group & ~has_label).sum())
    ).emit_warning()

    ax = get_or_create_axes(ax, 8, 4.8)
    lines: list[Line2D] = []

    def draw_curve(name: str, mask: Mask, style: Style) -> list[Line2D]:
        mask = mask & has_label
        if not 0 < label_codes[mask].sum() < mask.sum():
            return ax.plot([], [], label=f"{name} (no curve: it lacks a class)", **style)
        fpr, tpr, _ = roc_curve(label_codes[mask], scores[mask])
        return ax.plot(fpr, tpr, label=f"{name} (AUC = {auc(fpr, tpr):.2f})", **style)

    if plot_chance_level:
        lines += ax.plot([0, 1], [0, 1], "--", color="0.7", label="Chance level (AUC = 0.50)")
    if plot_overall:
        lines += draw_curve("Overall", has_group, {"color": "0.4", "linewidth": 2.5})
    for code, group in enumerate(rows.subgroups.categories):
        line_style = get_style_variant(code, ["-", "--", ":", "-."])
        style: Style = {"color": get_color(code), "linestyle": line_style}
        lines += draw_curve(format_caption(group), group_codes == code, style)
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    if title is not None:
        ax.set_title(title, **VERBATIM_TEXT_STYLE)
    placement: Style = {
        "loc": "upper left",
        "bbox_to_anchor": (1, 1),
        "ncols": 1 + len(lines) // 20,
    }
    add_legend(ax, lines, [str(line.get_label()) for line in lines], placement)
    return ax
