"""The table that the common contract runs on, its difficult variants, and its containers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st
from strategies import VECTOR_CONTAINERS, make_packed_view

FEATURES = ["a", "b"]
TRAITS = ["sorted", "tied", "repeated", "redundant", "tiny groups"]


def make_applicant_frame(row_count=600, seed=0, traits=()):
    """Return applicants, of whom men have the higher scores. `y` and `decision` are 0 or 1."""
    random = np.random.default_rng(seed)
    is_male = random.random(row_count) < 0.6
    a, b = random.normal(size=(2, row_count)) + [[1.2], [0.4]] * (is_male - 0.6)
    if "tied" in traits:
        a, b = a.round(1), b.round()
    if "repeated" in traits:
        a, b = a.round().clip(-1, 1), (b > 0) * 1.0
    if "redundant" in traits:
        b = 0.75 * a
    score = 1 / (1 + np.exp(0.2 - 1.2 * a - b))
    frame = pd.DataFrame(
        {
            "a": a,
            "b": b,
            "sex": pd.Series(np.where(is_male, "Male", "Female"), dtype=object),
            "score": score,
            "decision": (score > 0.5) * 1,
            "y": (random.random(row_count) < score) * 1,
            "id": np.arange(row_count),
        }
    )
    if "tiny groups" in traits:
        # Each has both labels, so that every rate is defined.
        frame.loc[:6, "sex"] = ["Pair"] * 2 + ["Five"] * 5
        frame.loc[:6, "y"] = np.arange(7) % 2
    if "sorted" in traits:
        frame = frame.sort_values(["sex", "y", "a"], ignore_index=True)
    return frame


APPLICANTS = make_applicant_frame()


def applicant_frames(row_count=600):
    """Return a strategy for tables with any combination of `TRAITS`."""
    traits = st.lists(st.sampled_from(TRAITS), unique=True)
    return st.builds(make_applicant_frame, st.just(row_count), st.integers(0, 2**16), traits)


def select_columns(table, names):
    if isinstance(table, dict):
        return {name: table[name] for name in names}
    return table.select(names) if isinstance(table, pa.Table) else table[names]


def get_weights(table):
    names = table.column_names if isinstance(table, pa.Table) else getattr(table, "columns", table)
    return table["weight"] if "weight" in names else None


def _convert_to_chunked_arrow(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.concat_tables([table[:200], table[200:]])


def _make_dict_converter(convert_values):
    def convert_frame(frame):
        nullable = frame.astype(object).where(frame.notna(), None)
        return {name: convert_values(nullable[name].tolist()) for name in frame}

    return convert_frame


#: Each converts a pandas frame.
TABLE_CONTAINERS = {
    "pandas with an index": lambda frame: frame.set_axis([f"r{row % 50}" for row in frame.index]),
    "pandas categorical": lambda frame: frame.astype({"sex": "category"}),
    "pandas nullable": pd.DataFrame.convert_dtypes,
    "pandas on Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": lambda frame: pl.from_arrow(_convert_to_chunked_arrow(frame)),
    "Polars chunks": lambda frame: pl.from_arrow(_convert_to_chunked_arrow(frame), rechunk=False),
    "Polars categorical": lambda frame: pl.from_pandas(frame).cast({"sex": pl.Categorical}),
    "Arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "Arrow chunks": _convert_to_chunked_arrow,
    "dict of arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "dict of strided arrays": lambda frame: {
        name: make_packed_view(frame[name].to_numpy()) for name in frame
    },
    **{
        f"dict of {name}": _make_dict_converter(VECTOR_CONTAINERS[name])
        for name in sorted(
            VECTOR_CONTAINERS.keys()
            - {"packed records", "one column", "categorical", "arrow dictionary"}
        )
    },
}
