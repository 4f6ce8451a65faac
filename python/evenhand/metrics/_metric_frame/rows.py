"""The rows of a MetricFrame. Each input is converted only in the ways that some metric needs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand._data.adapters import convert_to_array, get_adapter
from evenhand._data.categorical import (
    MAX_METRIC_GROUPS,
    CategoricalColumn,
    concatenate_factorizations,
)
from evenhand._data.category_values import TooManyCategoriesError
from evenhand._data.columns import NO_COLUMNS, NamedColumns, read_single_column
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import AlignedColumns, Inputs, read_feature_columns
from evenhand._data.missing_values import MissingValuePolicy
from evenhand._data.numeric import read_numeric_chunks
from evenhand._data.rows import check_aligned_rows, is_frame
from evenhand._data.targets import MAX_LABELS, read_decisions, read_labels
from evenhand._data.weights import read_weights
from evenhand._formatting import format_values
from evenhand._typing import Array, Column, FloatArray, IndexArray, Name, TableLike

#: Results of pandas's `infer_dtype`.
_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


class FeatureNames(NamedTuple):
    control: list[Name]
    sensitive: list[Name]


class MetricRows:
    """A subgroup is an observed combination of the control and sensitive features."""

    def __init__(
        self, subgroups: CategoricalColumn, features: FeatureNames, data: dict[str, TableLike]
    ) -> None:
        """`data` has y_true, y_pred and the sample parameters."""
        self.subgroups = subgroups
        self.features = features
        self.data = data

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> MetricRows:
        """`inputs.X` is the dict `data`."""
        control = _read_features(inputs.control_features, "control")
        sensitive = _read_features(inputs.sensitive_features, "sensitive")
        by_name = {
            **inputs.X,
            "sensitive_features": inputs.sensitive_features,
            "control_features": inputs.control_features,
        }
        row_count = check_aligned_rows(list(by_name), list(by_name.values()))
        names = control.names + sensitive.names
        if len(set(names)) < len(names):
            raise ValueError(f"The features need different names; got {format_values(names)}.")
        aligned = AlignedColumns(
            row_count=row_count,
            groups=NamedColumns(names=names, columns=control.columns + sensitive.columns),
            y=None,
            weights=None,
            predictions=NO_COLUMNS,
            row_ids=None,
        )
        dataset = EncodedDataset.from_columns(
            aligned, MissingValuePolicy(max_groups=MAX_METRIC_GROUPS)
        )
        features = FeatureNames(control=control.names, sensitive=sensitive.names)
        return cls(dataset.groups, features, inputs.X)

    @classmethod
    def concatenate(cls, parts: Sequence[MetricRows]) -> MetricRows:
        if len(parts) == 1:
            return parts[0]
        data = {
            key: None if value is None else np.concatenate([part.read_array(key) for part in parts])
            for key, value in parts[0].data.items()
        }
        factors = concatenate_factorizations([part.subgroups for part in parts])
        subgroups = CategoricalColumn.from_groups(factors, "sensitive_features", MAX_METRIC_GROUPS)
        return cls(subgroups, parts[0].features, data)

    def __len__(self) -> int:
        return len(self.subgroups.codes.raw)

    def convert_to_arrays(self) -> MetricRows:
        data = {
            key: None if value is None else self.read_array(key) for key, value in self.data.items()
        }
        return MetricRows(self.subgroups, self.features, data)

    def take(self, indexes: IndexArray) -> MetricRows:
        """Return the rows at `indexes`. The inputs must be arrays."""
        data = {key: None if array is None else array[indexes] for key, array in self.data.items()}
        return MetricRows(self.subgroups.take_rows(indexes), self.features, data)

    def read_array(self, key: str) -> Array:
        """Return an input for a metric function: with a numeric dtype, and 1-D, if possible."""
        data = self.data[key]
        if is_frame(data) or get_adapter(data).convert_to_column(data) is not None:
            columns = [*map(_convert_column, NamedColumns.from_input(data, key).columns)]
            array = columns[0] if len(columns) == 1 else np.column_stack(columns)
        else:
            array = convert_to_array(data, key)
        array = _unbox_numbers(array) if array.dtype == object and array.size else array
        return array[:, 0] if array.shape[1:] == (1,) else array

    def read_column(self, key: str) -> Column | None:
        """Return an input, or None unless it is one column."""
        data = self.data[key]
        if isinstance(data, list | tuple) or getattr(data, "dtype", None) is np.dtype(object):
            data = self.read_array(key)
        is_vector = data is not None and getattr(data, "shape", (0,))[1:] in ((), (1,))
        return read_single_column(data, key) if is_vector else None

    def read_numbers(self, key: str) -> Array | None:
        """Return an input in its original numeric dtype, or None unless it is one column."""
        if (column := self.read_column(key)) is None:
            return None
        chunks = read_numeric_chunks(column, key)
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def read_sample_weights(self, key: str | None) -> FloatArray | None:
        return None if key is None else read_weights(read_single_column(self.data[key], key))

    @cached_property
    def labels(self) -> CategoricalColumn | None:
        """y_true, if it is one column of classes or is None."""
        if self.data["y_true"] is None:
            return CategoricalColumn.from_constant(len(self), None)
        column = self.read_column("y_true")
        return None if column is None else read_labels(column, "y_true")

    @cached_property
    def decisions(self) -> CategoricalColumn | None:
        column = self.read_column("y_pred")
        return None if column is None else read_decisions(column)


def _read_features(features: TableLike, kind: str) -> NamedColumns:
    """Return the columns of ``{kind}_features``, with default names for the unnamed ones."""
    columns = read_feature_columns(features, f"{kind}_features")
    names = [
        f"{kind}_feature_{index}" if name is None else name
        for index, name in enumerate(columns.names)
    ]
    return NamedColumns(names=names, columns=columns.columns)


def _convert_column(column: Column) -> Array:
    adapter = get_adapter(column)
    if type(column) is not np.ndarray and adapter.is_categorical(column):
        # Rows that share one object for each string take a tenth of the memory.
        with suppress(TooManyCategoriesError):
            codes, values = adapter.factorize(column, MAX_LABELS)
            if all(type(value) is str for value in values):
                return np.array(values, object).take(codes)
    return adapter.to_lossless_array(column)


def _unbox_numbers(objects: Array) -> Array:
    """Convert numbers, or equally long rows, to a native dtype. Missing values become NaN."""
    flat = objects.ravel()
    if isinstance(flat[0], list | np.ndarray):
        try:
            return np.array(objects.tolist())
        except ValueError:  # The rows differ in length.
            return objects
    if (kind := pd.api.types.infer_dtype(flat)) not in _NUMERIC_KINDS:
        return objects
    if (is_missing := pd.isna(objects)).any() or kind == "decimal":
        with suppress(OverflowError):
            return np.where(is_missing, np.nan, objects).astype(float)
        return objects
    return objects.astype(bool) if kind == "boolean" else np.array(objects.tolist())
