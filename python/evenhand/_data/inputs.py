"""The inputs of a call, split into columns whose rows are aligned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from evenhand._data.columns import NO_COLUMNS, NamedColumns, read_single_column
from evenhand._data.rows import check_aligned_rows
from evenhand._data.table import Table
from evenhand._typing import Column, Name, TableLike


class Inputs(NamedTuple):
    """All row-wise arguments of a call, as the caller passed them."""

    X: TableLike = None
    sensitive_features: TableLike = None
    #: May name a column of X.
    y: TableLike = None
    sample_weight: TableLike = None
    y_pred: TableLike = None
    row_ids: TableLike = None
    control_features: TableLike = None

    def map_fields(self, function: Callable[[TableLike], TableLike]) -> Inputs:
        return Inputs(**{name: function(data) for name, data in self._asdict().items()})


@dataclass(slots=True)
class AlignedColumns:
    """The row-wise arguments of a call, as columns of equal length."""

    row_count: int
    groups: NamedColumns
    y: Column | None
    weights: Column | None
    predictions: NamedColumns
    row_ids: Column | None


def is_column_id(y: TableLike) -> bool:
    """Return whether `y` is the name or position of a column of X."""
    return isinstance(y, str | int) and not isinstance(y, bool)


def check_single_group_source(sensitive_features: TableLike, ids: Sequence[int]) -> None:
    if ids and sensitive_features is not None:
        raise ValueError("Pass either sensitive_features or sensitive_feature_ids, not both.")


def align_inputs(
    inputs: Inputs, table: Table | None = None, ids: Sequence[int] = ()
) -> AlignedColumns:
    """Split `inputs` into columns, and check that their rows are aligned.

    `table` is X, if that was read already. `ids` are the indices of its sensitive columns.
    """
    X = inputs.X
    features = inputs.sensitive_features
    y = inputs.y
    weights = inputs.sample_weight
    y_pred = inputs.y_pred
    row_ids = inputs.row_ids
    vectors = (features, y, weights, y_pred, row_ids)
    if not ids and (row_count := _get_common_array_length(X, vectors)) >= 0:
        groups = NO_COLUMNS if features is None else _wrap_vector(features)
        predictions = NO_COLUMNS if y_pred is None else _wrap_vector(y_pred)
        return AlignedColumns(row_count, groups, y, weights, predictions, row_ids)
    check_single_group_source(features, ids)
    y_name = "y_true" if X is None else "y"
    if y is None:
        label_column = None
    elif X is not None and is_column_id(y):
        table = table or Table(X)
        label_column = table.get_column(table.schema.find_column_indices([y], "y")[0])
        y = None  # A column of X needs no alignment check.
    elif X is not None and type(y) is np.ndarray and y.ndim == 2 and y.size:
        label_column = column_or_1d(y, warn=True)
    else:
        label_column = read_single_column(y, y_name)
    if table and ids:
        group_columns = NamedColumns.from_table(table, ids)
    else:
        group_columns = read_feature_columns(features, "sensitive_features")
    weight_column = None if weights is None else read_single_column(weights, "sample_weight")
    prediction_columns = read_feature_columns(y_pred, "y_pred")
    id_column = None if row_ids is None else read_single_column(row_ids, "row_ids")
    names = ("X", y_name, "y_pred", "sensitive_features", "sample_weight", "row_ids")
    return AlignedColumns(
        row_count=check_aligned_rows(names, (X, y, y_pred, features, weights, row_ids)),
        groups=group_columns,
        y=label_column,
        weights=weight_column,
        predictions=prediction_columns,
        row_ids=id_column,
    )


def align_with_table(inputs: Inputs, table: Table, ids: Sequence[int] = ()) -> AlignedColumns:
    """As `align_inputs`, for a transformer: X was read as `table`, and cannot contain y."""
    table.check_not_empty()
    if is_column_id(inputs.y):
        raise TypeError(f"y must hold one label per row; got {inputs.y!r}.")
    return align_inputs(inputs._replace(X=table.data), table, ids)


def _wrap_vector(vector: Column) -> NamedColumns:
    names: list[Name] = [None]
    columns = [vector]
    return NamedColumns(names, columns)


def _get_common_array_length(X: TableLike, vectors: Sequence[TableLike]) -> int:
    """Return the length if all inputs are NumPy arrays that need no splitting, and else -1."""
    if X is not None and (type(X) is not np.ndarray or X.ndim == 0):
        return -1
    length = -1 if X is None else len(X)
    for data in vectors:
        if data is not None:
            if type(data) is not np.ndarray or data.ndim != 1 or -1 < length != len(data):
                return -1
            length = len(data)
    return length


def read_feature_columns(data: TableLike, name: str) -> NamedColumns:
    if data is None:
        return NO_COLUMNS
    columns = NamedColumns.from_input(data, name)
    if not columns.names:
        raise ValueError(f"{name} has no columns.")
    return columns
