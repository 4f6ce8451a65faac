"""Functions of all rows together: the rates, `count` and `mean_prediction`."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from evenhand import _evenhand as core
from evenhand._base import set_public_module
from evenhand._data.adapters import get_adapter
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.numeric import read_floats
from evenhand._data.partitions import Partitions
from evenhand._data.rows import check_aligned_rows
from evenhand._data.weights import check_total_weight, read_weights
from evenhand._formatting import emit_warning
from evenhand._statistics.confusion import RATE_REQUIREMENTS, RATE_TITLES, compute_rate
from evenhand._typing import TableLike
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.metrics._functions.counting import count_for_rate
from evenhand.metrics._functions.docstrings import publish_function

_INT64 = np.dtype(np.int64)

#: The rate's name for each function that `make_rate_function` made.
RATE_FUNCTIONS: dict[Callable[..., object], str] = {}


class RateFunction(Protocol):
    def __call__(
        self,
        y_true: TableLike,
        y_pred: TableLike,
        sample_weight: TableLike = ...,
        pos_label: object = ...,
    ) -> float: ...


def make_rate_function(rate_name: str, example_result: float) -> RateFunction:
    title = RATE_TITLES[rate_name]
    is_selection_rate = rate_name == "selection_rate"

    def compute_overall_rate(
        y_true: TableLike,
        y_pred: TableLike,
        sample_weight: TableLike = None,
        pos_label: object = None,
    ) -> float:
        if sample_weight is None and pos_label is None:
            labels = y_pred if y_true is None and is_selection_rate else y_true
            if (binary_rate := _compute_binary_rate(rate_name, labels, y_pred)) is not None:
                return np.float64(binary_rate)
        if is_selection_rate:
            y_pred, sample_weight = _wrap_scalars(y_pred, sample_weight)
            if _is_scalar(y_true) or (isinstance(y_true, list | tuple) and not y_true):
                y_true = None
        inputs = Inputs(y=y_true, sample_weight=sample_weight, y_pred=y_pred)
        rate_counts = count_for_rate(rate_name, pos_label, inputs)
        rate = np.float64(compute_rate(rate_name, rate_counts.counts).item())
        if math.isnan(rate):
            emit_warning(
                f"The {title} is undefined: there are no {RATE_REQUIREMENTS[rate_name]} "
                f"{rate_counts.label_note}.",
                UndefinedMetricWarning,
            )
        return rate

    RATE_FUNCTIONS[compute_overall_rate] = rate_name
    return publish_function(
        compute_overall_rate,
        name=title.replace(" ", "_"),
        summary=f"Return the {title} over all rows.",
        details="If it is undefined, it is NaN, with a warning.",
        example_result=example_result,
    )


def _compute_binary_rate(rate_name: str, y_true: TableLike, y_pred: TableLike) -> float | None:
    """Return the rate of arrays or Series of 0 and 1, or None for any other input.

    This is a fast path: counting such vectors takes less time than encoding them as categories.
    """
    vectors = []
    indexes: list[TableLike] = []
    for vector in (y_true, y_pred):
        if type(vector) is not np.ndarray:
            adapter = get_adapter(vector)
            if (index := adapter.get_row_index(vector)) is not None:
                indexes.append(index)
            vector = adapter.convert_to_column(vector)
        if type(vector) is not np.ndarray or vector.ndim != 1:
            return None
        if not ((flags := vector.flags).c_contiguous and flags.aligned):
            return None
        if vector.dtype is not _INT64:
            if vector.dtype.char not in "?bB":
                return None
            vector = vector.view(np.uint8)
        vectors.append(vector)
    if len(y_true) != len(y_pred) or (len(indexes) == 2 and not indexes[0].equals(indexes[1])):
        return None
    return core.compute_binary_rate(rate_name, *vectors)


def _is_scalar(data: TableLike) -> bool:
    return isinstance(data, str | int | float) or getattr(data, "shape", None) == ()


def _wrap_scalars(y_pred: TableLike, sample_weight: TableLike) -> tuple[TableLike, TableLike]:
    """Read a scalar `y_pred`, and its weight, as one row."""
    if not _is_scalar(y_pred):
        return y_pred, sample_weight
    return [y_pred], [sample_weight] if _is_scalar(sample_weight) else sample_weight


@set_public_module("evenhand.metrics")
def count(y_true: TableLike, y_pred: TableLike) -> int:
    """Return the number of rows. In a `MetricFrame`, that is each group's size.

    Parameters
    ----------
    y_true, y_pred : vector or table with n_samples rows

    Returns
    -------
    int

    Examples
    --------
    >>> from evenhand.metrics import count
    >>> count([1, 0, 1], [1, 1, 1])
    3
    """

    def count_rows(partition: Inputs) -> int:
        return max(check_aligned_rows(("y_true", "y_pred"), (partition.y, partition.y_pred)), 0)

    return sum(Partitions(count_rows, Inputs(y=y_true, y_pred=y_pred)).gather())


@set_public_module("evenhand.metrics")
def mean_prediction(y_true: TableLike, y_pred: TableLike, sample_weight: TableLike = None) -> float:
    """Return the mean of the predictions.

    Parameters
    ----------
    y_true : ignored
    y_pred : vector of shape (n_samples,)
        Finite numbers.
    sample_weight : vector of shape (n_samples,), optional

    Returns
    -------
    numpy.float64

    Examples
    --------
    >>> from evenhand.metrics import mean_prediction
    >>> print(mean_prediction(None, [1.0, 4.0], sample_weight=[2, 1]))
    2.0
    """
    y_pred, sample_weight = _wrap_scalars(y_pred, sample_weight)
    inputs = Inputs(sample_weight=sample_weight, y_pred=y_pred)
    partition_sums = Partitions(_sum_predictions, inputs).gather()
    weighted_sum, total_weight = map(sum, zip(*partition_sums, strict=True))
    check_total_weight(total_weight)
    if not math.isfinite(weighted_sum):
        raise ValueError("y_pred contains NaN, infinity or another missing value.")
    return np.float64(weighted_sum / total_weight)


def _sum_predictions(inputs: Inputs) -> tuple[float, float]:
    """Return the weighted sum of y_pred and the total weight."""
    aligned = align_inputs(inputs)
    if len(columns := aligned.predictions.columns) != 1:
        raise ValueError(f"y_pred must be a single column, but has {len(columns)}.")
    values = read_floats(columns[0], "y_pred")
    weights = read_weights(aligned.weights)
    if weights is None:
        return values.sum(), len(values)
    return float(values @ weights), weights.sum()
