"""plot_model_comparison."""

from collections.abc import Callable, Mapping, Sequence, Sized

import numpy as np

from evenhand._base import set_public_module
from evenhand._data.columns import NamedColumns
from evenhand._data.rows import is_frame
from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Axes,
    format_caption,
    get_or_create_axes,
    show_figures,
)
from evenhand._signature import get_signature
from evenhand._typing import Name, TableLike
from evenhand._validation import check_boolean
from evenhand.metrics._metric_frame.frame import MetricFrame
from evenhand.metrics._metric_frame.metric import get_function_name
from evenhand.metrics._plots.text import escape_text_options


@set_public_module("evenhand.metrics")
def plot_model_comparison(
    *,
    y_preds: TableLike,
    y_true: TableLike = None,
    sensitive_features: TableLike = None,
    x_axis_metric: Callable[..., float] | None = None,
    y_axis_metric: Callable[..., float] | None = None,
    ax: Axes | None = None,
    axis_labels: bool | Sequence[str] = True,
    point_labels: bool | Sequence[object] = False,
    point_labels_position: tuple[float, float] = (0, 0),
    legend: bool = False,
    show_plot: bool = False,
    **kwargs: object,
) -> Axes:
    """Draw each model as a point, with one metric on each axis.

    Parameters
    ----------
    y_preds : dict, list or data frame of vectors, or array of shape (n_models, n_samples)
    y_true : vector of shape (n_samples,)
    sensitive_features : vector or table with n_samples rows
    x_axis_metric, y_axis_metric : function
        One that has a parameter ``sensitive_features`` is given them.
    ax : matplotlib.axes.Axes, optional
    axis_labels : bool or pair of str, default=True
        True takes the functions' names.
    point_labels : bool or list, default=False
        True takes the models' names or numbers.
    point_labels_position : pair of float, default=(0, 0)
        The offset of each label from its point, in the metrics' units.
    legend, show_plot : bool, default=False
    **kwargs
        Passed to ``Axes.scatter``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.metrics import accuracy_score
    >>> from evenhand.metrics import demographic_parity_difference, plot_model_comparison
    >>> plot_model_comparison(
    ...     y_preds={"old": [1, 1, 0, 0], "new": [1, 0, 1, 0]},
    ...     y_true=[1, 1, 1, 0],
    ...     sensitive_features=list("aabb"),
    ...     x_axis_metric=accuracy_score,
    ...     y_axis_metric=demographic_parity_difference,
    ... ).get_xlabel()
    'accuracy score'
    """
    if x_axis_metric is None or y_axis_metric is None:
        raise ValueError("x_axis_metric and y_axis_metric are both required.")
    models = _split_models(y_preds)
    metrics = x_axis_metric, y_axis_metric
    default_titles = [get_function_name(metric).replace("_", " ") for metric in metrics]
    titles = _resolve_labels("axis_labels", axis_labels, default_titles)
    labels = _resolve_labels("point_labels", point_labels, list(models))
    x_values, y_values = (
        [_compute_metric(metric, y_true, y_pred, sensitive_features) for y_pred in models.values()]
        for metric in metrics
    )
    ax = get_or_create_axes(ax, 6.4, 4.8)
    x_offset, y_offset = point_labels_position
    ax.scatter(x_values, y_values, **escape_text_options(kwargs))
    for axis, title in zip((ax.xaxis, ax.yaxis), titles, strict=False):
        axis.set_label_text(str(title), **VERBATIM_TEXT_STYLE)
    for x, y, label in zip(x_values, y_values, labels, strict=False):
        ax.text(x + x_offset, y + y_offset, format_caption(label), **VERBATIM_TEXT_STYLE)
    if check_boolean("legend", legend):
        ax.legend()
    if check_boolean("show_plot", show_plot):
        show_figures()
    return ax


def _split_models(y_preds: TableLike) -> dict[Name, TableLike]:
    """Return each model's predictions, by its name or index."""
    if isinstance(y_preds, Mapping):
        return dict(y_preds)
    if is_frame(y_preds):
        return {name: y_preds[name] for name in NamedColumns.from_input(y_preds, "y_preds").names}
    return dict(enumerate([y_preds] if np.ndim(next(iter(y_preds))) == 0 else y_preds))


def _resolve_labels(
    parameter: str, labels: bool | Sequence[object], default: Sequence[object]
) -> list[object]:
    if isinstance(labels, bool):
        return list(default) if labels else []
    if isinstance(labels, str) or len(labels) != len(default):
        raise ValueError(
            f"{parameter} must be True, False or {len(default)} labels; got {labels!r}."
        )
    return list(labels)


def _compute_metric(
    metric: Callable[..., float], y_true: TableLike, y_pred: TableLike, groups: TableLike
) -> float:
    parameters = get_signature(metric).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sensitive_features" in parameters or has_kwargs:
        return metric(y_true, y_pred, sensitive_features=groups)
    if not isinstance(y_pred, Sized):
        raise TypeError(f"y_preds must hold a y_pred vector for each model; got {y_pred!r}.")
    # A frame of one group validates and normalizes the rows as the other axis's metric does.
    one_group = np.zeros(len(y_pred), bool)
    frame = MetricFrame(metrics=metric, y_true=y_true, y_pred=y_pred, sensitive_features=one_group)
    return frame.overall
