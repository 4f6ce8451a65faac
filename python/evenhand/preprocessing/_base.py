"""The base class of the transformers."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import unwrap
from typing import Protocol

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from evenhand._base import EvenhandEstimator, get_feature_names
from evenhand._data.partitions import is_lazy, map_table
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._formatting import format_values
from evenhand._typing import Array, Name, TableLike


class _FittedState(Protocol):
    @property
    def header(self) -> TableSchema: ...


def get_output_library(transformer: object) -> str:
    """Return the library that `set_output` or scikit-learn's configuration names, or "default"."""
    output_config = getattr(transformer, "_sklearn_output_config", None)
    return (output_config and output_config.get("transform")) or get_config()["transform_output"]


def _skip_conversion_if_lazy(converting: Callable[..., TableLike]) -> Callable[..., TableLike]:
    """Skip the conversion that `set_output` adds to a method, which would compute Dask output."""
    original = unwrap(converting)

    @wraps(converting)
    def call_method(self: object, X: TableLike, *args: TableLike, **kwargs: TableLike) -> TableLike:
        should_convert = get_output_library(self) != "default" and not is_lazy(X)
        return (converting if should_convert else original)(self, X, *args, **kwargs)

    return call_method


def read_checked_table(
    X: TableLike,
    expected: TableSchema,
    estimator_type: type,
    read_table: Callable[[TableLike], Table] = Table,
) -> Table:
    """Return X as a table. Raise ValueError if its columns differ from `expected`."""
    table = read_table(X)
    if table.schema == expected:
        return table
    names = table.schema.names
    # Users know scikit-learn's errors and warnings for this, which require an estimator.
    attributes = {"n_features_in_": expected.column_count}
    placeholder = type(estimator_type.__name__, (BaseEstimator,), attributes)()
    if (feature_names := get_feature_names(expected)) is not None:
        placeholder.feature_names_in_ = feature_names
    empty_table = table.data[:0] if names is None else pd.DataFrame(columns=names)
    validate_data(placeholder, empty_table, reset=False, skip_check_array=True)
    # scikit-learn compares names only if they are strings.
    if expected.names is not None and names is not None:
        raise ValueError(
            f"X has the columns {format_values(names)}; fit had {format_values(expected.names)}."
        )
    return table


class Transformer[Fit: _FittedState](TransformerMixin, EvenhandEstimator[Fit]):
    #: Converts X to a table after fit.
    _read_table: Callable[[TableLike], Table] = Table

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if Transformer in cls.__bases__:
            cls.transform = _skip_conversion_if_lazy(cls.transform)
            cls.fit_transform = _skip_conversion_if_lazy(cls.fit_transform)

    def _get_table_schema(self) -> TableSchema:
        return self._fitted.header

    def _map_table(
        self,
        function: Callable[[Table], Array],
        X: TableLike,
        get_output_names: Callable[[], Sequence[Name] | Array] | None = None,
    ) -> TableLike:
        """Check the columns of X and apply `function`, lazily if X is a Dask collection."""
        # A lazy result must not refer to the estimator, which can be fitted again.
        schema = self._fit.header
        estimator_type = type(self)
        read_table = self._read_table

        def apply_function(partition: TableLike) -> Array:
            return function(read_checked_table(partition, schema, estimator_type, read_table))

        return map_table(apply_function, X, get_output_names)

    def _get_input_names(self, input_features: object) -> Array:
        """Return the names of the columns of X, after checking `input_features` against them."""
        schema = self._fitted.header
        fitted_names = get_feature_names(schema)
        if input_features is None:
            default_names = [f"x{index}" for index in range(schema.column_count)]
            return np.array(default_names, dtype=object) if fitted_names is None else fitted_names
        names = np.asarray(input_features, dtype=object)
        if fitted_names is not None and not np.array_equal(names, fitted_names):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != schema.column_count:
            raise ValueError(
                f"input_features should have length equal to number of features "
                f"({schema.column_count}), got {len(names)}."
            )
        return names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
