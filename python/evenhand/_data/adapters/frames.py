"""Output as a pandas or Polars frame, in the dtypes of the input's columns."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand._data.adapters import get_adapter
from evenhand._data.adapters._pandas import PANDAS_ADAPTER
from evenhand._data.adapters._polars import POLARS_ADAPTER
from evenhand._data.category_index import find_category_indices
from evenhand._data.category_values import convert_to_python_scalar
from evenhand._typing import Array, Category, Column, TableLike


class OutputColumn(NamedTuple):
    """One column of a transformer's output."""

    #: The input column, and its index in X.
    source: Column
    source_index: int
    #: Floats, or indices into `possible_values`.
    values: Array
    #: The categories, or numbers such that a dtype that holds them holds every output.
    #: None is missing.
    possible_values: list[Category]

    @property
    def is_coded(self) -> bool:
        return self.values.dtype.kind != "f"


def build_typed_frame(
    library: str, names: Sequence[str], outputs: Sequence[OutputColumn], X: TableLike
) -> TableLike:
    """Build a frame. A column keeps its dtype if that holds the values of every possible batch."""
    if library == "pandas":
        dtypes = X.dtypes.tolist() if get_adapter(X) is PANDAS_ADAPTER else None
        columns = {
            name: _build_pandas_column(
                output, dtypes[output.source_index] if dtypes else _get_numeric_dtype(output)
            )
            for name, output in zip(names, outputs, strict=True)
        }
        return pd.DataFrame(columns, copy=False).set_axis(_get_row_index(X, len(outputs[0].values)))
    polars = importlib.import_module(library)
    return polars.DataFrame(
        {
            name: _build_polars_column(polars, output)
            for name, output in zip(names, outputs, strict=True)
        }
    )


def _get_row_index(X: TableLike, row_count: int) -> pd.Index:
    return pd.RangeIndex(row_count) if (index := get_adapter(X).get_row_index(X)) is None else index


def _get_numeric_dtype(output: OutputColumn) -> np.dtype[np.generic] | None:
    """Return the NumPy dtype of a numeric input column from another library."""
    if output.is_coded:
        return None
    dtype = get_adapter(output.source).get_chunks(output.source)[0].dtype
    return dtype.newbyteorder("=") if dtype.kind in "biuf" else None


def _cast_if_lossless(
    output: OutputColumn,
    build_series: Callable[[Array | list[Category]], Column],
    cast: Callable[[Column], Column],
    cast_errors: tuple[type[Exception], ...] = (),
) -> Column:
    possible_values = build_series(
        output.possible_values if output.is_coded else np.array(output.possible_values, float)
    )
    cast_errors += TypeError, ValueError, ArithmeticError, NotImplementedError
    try:
        with np.errstate(all="ignore"):
            is_lossless = [
                *map(convert_to_python_scalar, cast(possible_values).to_list())
            ] == output.possible_values
    except cast_errors:
        is_lossless = False
    values = possible_values if output.is_coded else build_series(output.values)
    return cast(values) if is_lossless else values


def _build_pandas_column(
    output: OutputColumn, dtype: np.dtype[np.generic] | pd.api.extensions.ExtensionDtype | None
) -> pd.Series:
    if output.is_coded and isinstance(dtype, pd.CategoricalDtype):
        return _build_pandas_categorical(output, dtype)
    if isinstance(dtype, pd.CategoricalDtype) or (dtype == np.dtype("O") and not output.is_coded):
        dtype = None

    def build_series(values: Array | list[Category]) -> pd.Series:
        if isinstance(values, np.ndarray):
            return pd.Series(values, copy=False)
        objects = pd.Series([np.nan if value is None else value for value in values], dtype=object)
        return objects.infer_objects() if dtype is None else objects

    series = _cast_if_lossless(
        output, build_series, lambda values: values if dtype is None else values.astype(dtype)
    )
    return series.take(output.values).reset_index(drop=True) if output.is_coded else series


def _build_pandas_categorical(output: OutputColumn, dtype: pd.CategoricalDtype) -> pd.Series:
    """Return `output` in `dtype`, extended by the categories that are not in it."""
    categories = dtype.categories
    new_categories = [
        value for value in output.possible_values if value is not None and value not in categories
    ]
    dtype = (
        pd.CategoricalDtype([*categories, *new_categories], dtype.ordered)
        if new_categories
        else dtype
    )
    indices = find_category_indices(
        output.possible_values, [*map(convert_to_python_scalar, dtype.categories)]
    )
    pairs = zip(output.possible_values, indices, strict=True)
    codes = np.array([-1 if value is None else index for value, index in pairs]).take(output.values)
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))


def _build_polars_column(polars: ModuleType, output: OutputColumn) -> Column:
    if get_adapter(output.source) is POLARS_ADAPTER:
        dtype = output.source.dtype
    else:
        numeric_dtype = _get_numeric_dtype(output)
        dtype = None if numeric_dtype is None else polars.Series(np.empty(0, numeric_dtype)).dtype
    series = _cast_if_lossless(
        output,
        lambda values: polars.Series(values=values, nan_to_null=True, strict=False),
        lambda values: values if dtype is None else values.cast(dtype),
        (polars.exceptions.PolarsError,),
    )
    return series.gather(output.values) if output.is_coded else series
