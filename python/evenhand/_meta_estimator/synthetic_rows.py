"""Synthetic rows in the format of a model's input, which contain no sample's data.

Each column is described by a few values. Every one of them occurs in, or is the mean of, at least
`_MIN_ROW_COUNT` samples. The columns are drawn independently, with a fixed seed.
"""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date
from importlib import import_module
from numbers import Number
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from evenhand._data.rows import count_rows, is_frame, take_row_subset
from evenhand._data.table import Table
from evenhand._serialization.invariants import check_indices, check_unique
from evenhand._serialization.schema import require
from evenhand._typing import Array, Category, Column, FloatArray, Name, TableLike

SYNTHETIC_ROW_COUNT = 64
_MIN_ROW_COUNT = 10
_MAX_SAMPLE_SIZE = 500
_VALUE_COUNT = 8
#: The columns of a wider array have one common domain.
_MAX_ARRAY_COLUMNS = 256
_MAX_DENSE_ROW_SIZE = 2**18
_MAX_TEXT_LENGTH = 2000

type _Container = Literal["NumPy", "list", "records", "sparse", "Pandas", "Polars", "PyArrow"]
type _DataType = Literal[
    "float64", "float32", "int64", "bool", "datetime64[s]", "object", "category"
]


class ColumnDomain(NamedTuple):
    """The values that a synthetic column is drawn from."""

    dtype: _DataType
    values: list[Category]

    def check_invariants(self) -> None:
        require(0 < len(self.values) <= _VALUE_COUNT, f"values must have 1 to {_VALUE_COUNT} items")

    def to_array(self) -> Array:
        return np.array(self.values, object if self.dtype == "category" else self.dtype)


class RowSchema(NamedTuple):
    """The container, shape and column domains of a model's input."""

    container: _Container
    #: The shape of the input without its first axis.
    row_shape: tuple[int, ...]
    #: The column names of a table, or the indices of a sparse matrix's nonzero columns.
    names: list[Name] | None
    #: One domain for each column, or one for all columns.
    domains: list[ColumnDomain]

    def check_invariants(self) -> None:
        row_size = math.prod(self.row_shape)
        max_size = 2**31 if self.container == "sparse" else _MAX_DENSE_ROW_SIZE
        is_valid = min(self.row_shape, default=1) > 0 and row_size <= max_size
        require(is_valid, f"row_shape must have 1 to {max_size} elements; got {self.row_shape}")
        require(len(self.domains) in (1, row_size), f"domains must have 1 or {row_size} items")
        check_unique("names", self.names or [])
        if self.container == "sparse":
            require(self.names, "names must not be empty for a sparse matrix")
            check_indices("names", np.array(self.names), row_size)
        elif self.names is not None:
            require(len(self.names) == row_size, f"names must have {row_size} items")

    def build_rows(self) -> TableLike:
        """Return the same `SYNTHETIC_ROW_COUNT` rows on every machine."""
        column_count = len(self.names) if self.names else math.prod(self.row_shape)
        # NumPy guarantees RandomState's stream across versions, but not Generator's.
        random_indices = np.random.RandomState(0).randint(
            256, size=(column_count, SYNTHETIC_ROW_COUNT), dtype=np.uint8
        )
        if len(self.domains) == 1:
            columns = self.domains[0].to_array().take(random_indices, mode="wrap")
        else:
            columns = [
                domain.to_array().take(indices, mode="wrap")
                for domain, indices in zip(self.domains, random_indices, strict=True)
            ]
        if self.container == "sparse":
            return self._build_sparse_matrix(columns)
        if self.container not in ("NumPy", "list"):
            return self._build_frame(columns)
        array = np.transpose(columns).reshape(SYNTHETIC_ROW_COUNT, *self.row_shape)
        return array.tolist() if self.container == "list" else np.ascontiguousarray(array)

    def _build_sparse_matrix(self, columns: Array) -> TableLike:
        column_indices, row_indices = np.nonzero(columns)
        coordinates = row_indices, np.array(self.names)[column_indices]
        return scipy.sparse.csr_matrix(
            (columns[column_indices, row_indices], coordinates),
            shape=(SYNTHETIC_ROW_COUNT, *self.row_shape),
        )

    def _build_frame(self, columns: Array | list[Array]) -> TableLike:
        library = "Pandas" if self.container == "records" else self.container
        converted = [
            _convert_column(library, column, domain)
            for column, domain in zip(columns, self.domains, strict=True)
        ]
        if self.names is None:
            return pd.Series(converted[0]) if library == "Pandas" else converted[0]
        module = import_module(library.lower())
        constructor = module.table if library == "PyArrow" else module.DataFrame
        frame = constructor(dict(zip(self.names, converted, strict=True)))
        return frame.to_dict("records") if self.container == "records" else frame


def _convert_column(library: str, column: Array, domain: ColumnDomain) -> Column:
    is_categorical = domain.dtype == "category"
    if library == "Pandas":
        return pd.Categorical(column.tolist()) if is_categorical else column
    module = import_module(library.lower())
    values = column.tolist() if column.dtype.kind in "OM" else column
    if library == "PyArrow":
        return module.array(values).dictionary_encode() if is_categorical else module.array(values)
    # The codes of a Polars Categorical depend on what else the process has encoded.
    return module.Series(values, dtype=module.Enum(domain.values) if is_categorical else None)


def infer_row_schema(X: TableLike) -> RowSchema | None:
    """Describe a model's input. Return None if it is not a table, an array or a list of rows."""
    try:
        schema = _infer_from_sample(take_row_subset(X, select_sample_indices(X, _MAX_SAMPLE_SIZE)))
        schema.check_invariants()
    except TypeError, ValueError, LookupError, AttributeError, NotImplementedError:
        return None
    return schema


def select_sample_indices(X: TableLike, max_count: int) -> Array:
    """Return evenly spaced row indices, without duplicates."""
    row_count = count_rows(X)
    return np.linspace(0, row_count - 1, min(row_count, max_count), dtype=np.intp)


def _infer_from_sample(sample: TableLike) -> RowSchema:
    if scipy.sparse.issparse(sample):
        return _infer_sparse_schema(scipy.sparse.csr_matrix(sample))
    library = _get_library(sample)
    if library == "list" and isinstance(sample[0], dict):
        return _infer_frame_schema("records", Table(pd.DataFrame(sample)))
    if is_frame(sample):
        return _infer_frame_schema(library, Table(sample))
    array = np.asarray(sample, object if library == "list" else None)
    matrix = array.reshape(len(array), -1)
    if matrix.shape[1] > _MAX_ARRAY_COLUMNS:
        matrix = matrix[:, select_sample_indices(matrix.T, _MAX_ARRAY_COLUMNS)]
        domains = [_pool_domains(_infer_numeric_domains(matrix))]
    elif matrix.dtype.kind in "biuf":
        domains = _infer_numeric_domains(matrix)
    else:
        domains = [_infer_object_domain(column.tolist()) for column in matrix.T]
        if len({domain.dtype for domain in domains}) > 1:
            domains = [domain._replace(dtype="object") for domain in domains]
    return RowSchema(container=library, row_shape=array.shape[1:], names=None, domains=domains)


def _get_library(sample: TableLike) -> _Container:
    packages = {base.__module__.partition(".")[0] for base in type(sample).__mro__}
    for library in ("Pandas", "Polars", "PyArrow"):
        if library.lower() in packages:
            return library
    return "list" if isinstance(sample, list | tuple) else "NumPy"


def _infer_sparse_schema(sample: TableLike) -> RowSchema:
    indices, counts = np.unique(sample.indices, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_ARRAY_COLUMNS]
    names = indices[order[counts[order] >= _MIN_ROW_COUNT]].tolist() or [0]
    (domain,) = _infer_numeric_domains(sample[:, names].data[:, None])
    values = [0] * (_VALUE_COUNT // 2) + domain.values[1::2]
    return RowSchema(
        container="sparse",
        row_shape=sample.shape[1:],
        names=names,
        domains=[domain._replace(values=values)],
    )


def _infer_frame_schema(container: _Container, table: Table) -> RowSchema:
    domains: dict[int, ColumnDomain] = {}
    numeric_columns: dict[np.dtype[np.generic], dict[int, Array]] = {}
    for index in range(table.schema.column_count):
        column = table.get_column(index)
        array = np.asarray(column)
        type_name = str(getattr(column, "type", None) or column.dtype).lower()
        if type_name.startswith(("categor", "enum", "dictionary")):
            values = _find_frequent_values(array.tolist()) or [None]
            domains[index] = ColumnDomain(dtype="category", values=values)
        elif array.dtype.kind in "biuf":
            numeric_columns.setdefault(array.dtype, {})[index] = array
        else:
            is_datetime = array.dtype.kind == "M"
            domains[index] = _DATE_DOMAIN if is_datetime else _infer_object_domain(array.tolist())
    for columns in numeric_columns.values():
        matrix = np.transpose(list(columns.values()))
        domains.update(zip(columns, _infer_numeric_domains(matrix), strict=True))
    return RowSchema(
        container=container,
        row_shape=(table.schema.column_count,),
        names=list(table.schema.names or []),
        domains=[domains[index] for index in range(table.schema.column_count)],
    )


#: Seconds since 1970, at intervals of about four years.
_DATE_DOMAIN = ColumnDomain(
    dtype="datetime64[s]", values=[10**9 + step * 123_456_789 for step in range(_VALUE_COUNT)]
)


def _infer_numeric_domains(matrix: Array) -> list[ColumnDomain]:
    data_types: dict[str, _DataType] = {"b": "bool", "i": "int64", "u": "int64"}
    dtype = data_types.get(matrix.dtype.kind, "float32" if matrix.dtype == "f4" else "float64")
    if len(matrix) < 3 * _MIN_ROW_COUNT:
        values = np.tile([0.0, 1.0], (matrix.shape[1], 1))
    else:
        with np.errstate(all="ignore"):
            values = _compute_quantile_means(matrix.T.astype(float, order="C"))
    with np.errstate(all="ignore"):
        return [ColumnDomain(dtype=dtype, values=row) for row in values.astype(dtype).tolist()]


def _compute_quantile_means(columns: FloatArray) -> FloatArray:
    """Return, for each column, the means of windows of consecutive sorted values."""
    is_finite = np.isfinite(columns)
    ordered = np.sort(np.where(is_finite, columns, np.inf))
    # The windows exclude the extreme values, which would dominate a mean.
    last_starts = is_finite.sum(axis=1) - 2 * _MIN_ROW_COUNT
    starts = np.linspace(_MIN_ROW_COUNT, last_starts.clip(_MIN_ROW_COUNT), _VALUE_COUNT, axis=1)
    indices = starts.astype(np.intp)[..., None] + np.arange(_MIN_ROW_COUNT)
    windows = ordered[np.arange(len(columns))[:, None, None], indices]
    is_constant = windows[..., 0] == windows[..., -1]
    means = np.where(is_constant, windows[..., 0], windows.mean(axis=2))
    is_integer_valued = (windows == windows.round()).all(axis=(1, 2))
    means[is_integer_valued] = means[is_integer_valued].round()
    # A discrete column may hold category codes, and a mean of two codes is not a valid one.
    is_discrete = is_constant.mean(axis=1, keepdims=True) >= 0.25
    frequent_values = np.take_along_axis(means, is_constant.argmax(axis=1, keepdims=True), axis=1)
    means = np.where(is_discrete & ~is_constant, frequent_values, means)
    return np.where(last_starts[:, None] >= _MIN_ROW_COUNT, means, 0.0)


def _pool_domains(domains: list[ColumnDomain]) -> ColumnDomain:
    ordered = np.sort([value for domain in domains for value in domain.values])
    indices = select_sample_indices(ordered, _VALUE_COUNT + 2)[1:-1]
    return domains[0]._replace(values=ordered[indices].tolist() or [0])


def _infer_object_domain(column: list[object]) -> ColumnDomain:
    texts = [value for value in column if isinstance(value, str)]
    if texts:
        return ColumnDomain(
            dtype="object", values=_find_frequent_values(texts) or _compose_texts(texts)
        )
    if any(isinstance(value, date) for value in column):
        return _DATE_DOMAIN
    numbers = np.array([value for value in column if isinstance(value, Number)])
    if not len(numbers):
        return ColumnDomain(dtype="object", values=[None])
    numbers = numbers.astype(float) if numbers.dtype == object else numbers
    return _infer_numeric_domains(numbers[:, None])[0]


def _find_frequent_values(
    values: Sequence[Category], max_count: int = _VALUE_COUNT
) -> list[Category]:
    counts = Counter(value for value in values if isinstance(value, str | int | float))
    return [
        value
        for value, count in counts.most_common(max_count)
        if count >= _MIN_ROW_COUNT and not pd.isna(value)
    ]


def _compose_texts(texts: list[str]) -> list[Category]:
    """Return texts that consist of words that are frequent among `texts`."""
    words = [word for text in texts for word in dict.fromkeys(text[:_MAX_TEXT_LENGTH].split())]
    frequent_words = [*map(str, _find_frequent_values(words, _VALUE_COUNT**2))]
    # In alphabetical order, the words do not reproduce a phrase.
    frequent_words.sort()
    return [" ".join(frequent_words[start::_VALUE_COUNT]) for start in range(_VALUE_COUNT)]
