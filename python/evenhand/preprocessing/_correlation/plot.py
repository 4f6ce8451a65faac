"""plot_correlations."""

from typing import NamedTuple

import numpy as np

from evenhand._base import set_public_module
from evenhand._data.inputs import Inputs
from evenhand._data.numeric import read_floats
from evenhand._data.partitions import Partitions
from evenhand._plotting import VERBATIM_TEXT_STYLE, Axes, Figure, create_figure, format_caption
from evenhand._typing import Array, FloatArray, TableLike
from evenhand._validation import check_real
from evenhand.preprocessing._base import read_checked_table
from evenhand.preprocessing._correlation.estimator import CorrelationRemover
from evenhand.preprocessing._correlation.regression import SensitiveRegression

#: Larger matrices have no space for the value in each cell, or for the names of the columns.
_MAX_ANNOTATED_SIZE = 14
_MAX_LABELED_SIZE = 60


@set_public_module("evenhand.preprocessing")
def plot_correlations(remover: CorrelationRemover, X: TableLike) -> Figure:
    """Draw the correlation matrix of X, before and after a fitted `CorrelationRemover`.

    The sensitive columns come first, with one indicator for each category. A constant column has
    no correlations, and is grey.

    Parameters
    ----------
    remover : CorrelationRemover
    X : table of shape (n_samples, n_features)

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from evenhand.datasets import load_adult
    >>> from evenhand.preprocessing import CorrelationRemover, plot_correlations
    >>> X = load_adult().data[["sex", "age", "hours-per-week"]]
    >>> figure = plot_correlations(CorrelationRemover(sensitive_feature_ids=["sex"]).fit(X), X)
    >>> [ax.get_title() for ax in figure.axes[:2]]
    ['Before', 'After']
    """
    if not isinstance(remover, CorrelationRemover):
        raise TypeError(f"remover must be a CorrelationRemover; got {type(remover).__name__}.")
    regression = remover._fitted
    columns = remover._get_input_names(None)
    alpha = check_real("alpha", remover.alpha)
    names = [
        format_caption(f"{columns[index]} = {category}" if categories else columns[index])
        for index, categories in zip(
            regression.sensitive_indices, regression.categories, strict=True
        )
        for category in categories or [None]
    ]
    sensitive_count = len(names)
    names += map(format_caption, remover.get_feature_names_out())
    partitions = Partitions(
        lambda partition: _compute_moments(regression, alpha, partition.X), Inputs(X=X)
    ).gather()

    panel_size = min(2.5 + 0.42 * len(names), 12)
    figure = create_figure(2 * panel_size + 0.5, panel_size + 0.8)
    panels = figure.subplots(1, 2, sharey=True)
    for stage, (ax, title) in enumerate(zip(panels, ("Before", "After"), strict=True)):
        matrix = _compute_correlations([moments[stage] for moments in partitions])
        image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set(title=title, facecolor="0.8")
        if len(names) <= _MAX_LABELED_SIZE:
            rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            ax.set_xticks(range(len(names)), names, **rotation, **VERBATIM_TEXT_STYLE)
            ax.set_yticks(range(len(names)), names, **VERBATIM_TEXT_STYLE)
        for draw_line in (ax.axhline, ax.axvline):
            draw_line(sensitive_count - 0.5, color="black", linewidth=1)
        if len(names) <= _MAX_ANNOTATED_SIZE:
            _annotate_cells(ax, matrix)
    figure.colorbar(image, ax=panels, label="Correlation", shrink=0.7)
    return figure


def _annotate_cells(ax: Axes, matrix: FloatArray) -> None:
    for (row, column), value in np.ndenumerate(matrix):
        if np.isfinite(value):
            color = "white" if abs(value) > 0.6 else "black"
            ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=color, size=8)


class _Moments(NamedTuple):
    row_count: int
    means: FloatArray
    scatter: FloatArray


def _compute_moments(regression: SensitiveRegression, alpha: float, X: TableLike) -> list[_Moments]:
    """Return the moments of the sensitive and other columns, before and after the removal."""
    table = read_checked_table(X, regression.header, CorrelationRemover)
    table.check_not_empty()
    after = regression.remove_effects(alpha, table)
    effects = {effect.column_index: effect for effect in regression.categorical_effects}
    sensitive: list[Array] = []
    for index in regression.sensitive_indices:
        if effect := effects.get(index):
            codes = effect.encode_column(table).to_row_codes()
            sensitive += [codes == code for code in range(len(effect.categories))]
        else:
            sensitive.append(read_floats(table.get_column(index), "X"))
    other_indices = regression.header.get_other_indices(regression.sensitive_indices)
    before = [read_floats(table.get_column(index), "X") for index in other_indices]
    stages = []
    for other_columns in (before, after.T):
        values = np.array([*sensitive, *other_columns], dtype=float)
        # Measured from its first value, a constant column has a scatter of exactly 0.
        means = values[:, 0] + (values - values[:, :1]).mean(axis=1)
        values -= means[:, None]
        stages.append(_Moments(row_count=table.row_count, means=means, scatter=values @ values.T))
    return stages


def _compute_correlations(partitions: list[_Moments]) -> FloatArray:
    row_counts = np.array([moments.row_count for moments in partitions])
    means = np.array([moments.means for moments in partitions])
    means -= means[0].copy()
    means -= np.average(means, axis=0, weights=row_counts)
    within_scatter = np.sum([moments.scatter for moments in partitions], axis=0)
    scatter = within_scatter + (row_counts * means.T) @ means
    norms = np.sqrt(np.diag(scatter))
    with np.errstate(invalid="ignore"):
        return scatter / norms / norms[:, None]
