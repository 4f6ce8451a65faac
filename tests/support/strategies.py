"""Hypothesis strategies for inputs, and converters to each supported container."""

from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

random_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
#: Row counts near the boundaries of SIMD lanes, tiles and blocks.
row_counts = st.sampled_from([7, 8, 9, 17, 135, 137, 264, 521, 1030, 9000]) | st.integers(6, 60)


@st.composite
def feature_matrices(draw, rows=row_counts, widths=st.integers(2, 13)):
    """Correlated columns of different scales and offsets."""
    random = draw(random_generators)
    row_count = draw(rows)
    width = draw(widths)
    correlated = random.normal(size=(row_count, width)) + 0.5 * random.normal(size=(row_count, 1))
    return (correlated + random.normal(size=width)) * 10.0 ** random.integers(-1, 2, width)


class ScoredRows(NamedTuple):
    scores: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | None

    def fit(self, estimator):
        return estimator.fit(
            self.scores, self.y, sensitive_features=self.groups, sample_weight=self.weights
        )

    def select_rows(self, index):
        return self._make(None if column is None else column[index] for column in self)

    @property
    def row_weights(self):
        return np.ones(len(self.y)) if self.weights is None else self.weights


@st.composite
def scored_rows(draw, groups=st.integers(2, 4), extra=st.integers(0, 30), weighted=st.booleans()):
    """Scores with ties, and groups that each have both labels. Other rows may have none."""
    group_count = draw(groups)
    level_count = draw(st.sampled_from([4, 16, 1024]))
    row = st.tuples(
        st.integers(0, group_count - 1), st.sampled_from([0, 1, np.nan][: draw(st.integers(2, 3))])
    )
    extra_row_count = draw(extra)
    group_label_pairs = [(group, y) for group in range(group_count) for y in (0, 1)] + draw(
        st.lists(row, min_size=extra_row_count, max_size=extra_row_count)
    )
    group, y = np.array(group_label_pairs).T
    list_size = {"min_size": len(y), "max_size": len(y)}
    scores = np.array(draw(st.lists(st.integers(0, level_count), **list_size))) / level_count
    weights = (
        np.array(draw(st.lists(st.integers(1, 4), **list_size)), float) if draw(weighted) else None
    )
    return ScoredRows(scores=scores, y=y, groups=group.astype(int), weights=weights)


@st.composite
def equivalent_strings(draw, text):
    """`text` with other white space around it, and in another Unicode form."""
    full_width = "".join(
        chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else character for character in text
    )
    space = st.text(" \t\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}", max_size=2)
    return (
        draw(space)
        + draw(st.sampled_from([text, full_width, normalize("NFD", text)]))
        + draw(space)
    )


def similar_strings(text):
    """Return a strategy for strings that resemble `text` but may be a different category."""
    variants = {text.lower(), text.upper(), *(text + suffix for suffix in ".,;")}
    variants |= {text.replace(" ", separator) for separator in "-_"}
    return st.sampled_from(sorted(variants - {text})).flatmap(equivalent_strings)


def partition_boundaries(row_count):
    """Return a strategy for the start indices of partitions, some of which may be empty."""
    return st.lists(st.integers(0, row_count), max_size=5).map(sorted)


def make_dask_partitions(rows, boundaries):
    """Convert a pandas frame or series to Dask, with a new partition at each of `boundaries`."""
    partitions = [
        dask.delayed(rows.iloc[start:stop]) for start, stop in pairwise([0, *boundaries, len(rows)])
    ]
    return dd.from_delayed(partitions, meta=rows.iloc[:0])


def make_packed_view(array, before=0):
    """Return `array` as a field of packed records, whose stride is no multiple of its item size."""
    fields = [("before", "u1", (before,)), ("value", array.dtype, array.shape[1:])]
    records = np.zeros(len(array), [*fields, ("after", "u1", (1 + before,))])
    records["value"] = array
    return records["value"]


def _copy_unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _split_columns(X):
    return {f"c{index}": np.ascontiguousarray(column) for index, column in enumerate(X.T)}


def _convert_to_chunked_arrow(X):
    table = pa.table(_split_columns(X))
    return pa.concat_tables([table[: len(X) // 3], table[len(X) // 3 :]])


MATRIX_CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "every other row": lambda X: np.repeat(X, 2, 0)[::2],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed columns": lambda X: X[:, ::-1].copy()[:, ::-1],
    "unaligned": _copy_unaligned,
    "packed records": make_packed_view,
    "packed records, unaligned": lambda X: make_packed_view(X, 1),
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "long double": lambda X: X.astype(np.longdouble),
    "read-only": _copy_read_only,
    "masked": np.ma.array,
    "objects": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X, copy=False),
    "pandas by column": lambda X: pd.DataFrame(_split_columns(X), copy=False),
    "pandas nullable": lambda X: pd.DataFrame(_split_columns(X)).astype("Float64"),
    "pandas on arrow": lambda X: _convert_to_chunked_arrow(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda X: pl.DataFrame(_split_columns(X)),
    "polars in chunks": lambda X: pl.from_arrow(_convert_to_chunked_arrow(X), rechunk=False),
    "arrow": _convert_to_chunked_arrow,
}

#: Each converts a list of values, in which None is a missing value.
VECTOR_CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "objects": lambda values: np.array(values, dtype=object),
    "packed records": lambda values: make_packed_view(np.array(values)),
    "one column": lambda values: pd.DataFrame({"v": values}),
    "pandas": pd.Series,
    "pandas objects": lambda values: pd.Series(values, dtype=object),
    "pandas nullable": lambda values: pd.Series(pd.array(values)),
    "pandas on arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "categorical": pd.Categorical,
    "index": pd.Index,
    "polars": pl.Series,
    "polars in chunks": lambda values: pl.concat(
        [pl.Series(values)[:3], pl.Series(values)[3:]], rechunk=False
    ),
    "arrow": pa.array,
    "arrow in chunks": lambda values: pa.chunked_array(
        [pa.array(values)[:3], pa.array(values)[3:]]
    ),
    "arrow dictionary": lambda values: pa.array(values).dictionary_encode(),
}
