"""The default group estimator, and the encoding of any table as its numeric input."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from evenhand._data.adapters import get_adapter
from evenhand._data.categorical import factorize_columns
from evenhand._data.category_index import find_category_indices
from evenhand._data.category_values import MISSING_CODE, normalize_category
from evenhand._data.columns import NamedColumns
from evenhand._data.numeric import read_floats
from evenhand._data.rows import count_rows
from evenhand._serialization.invariants import check_unique
from evenhand._serialization.schema import require
from evenhand._typing import Category, Column, EstimatorLike, FloatArray, TableLike

#: The limit of HistGradientBoostingClassifier. Less frequent categories are encoded as NaN.
_MAX_CATEGORY_COUNT = 255


class FeatureEncoder(NamedTuple):
    """Encodes categories as ordinal codes, and dates and durations as days."""

    #: For each column its categories, or None if it is numeric.
    categories: list[list[Category] | None]

    def check_invariants(self) -> None:
        require(self.categories, "categories must have an entry for each column")
        for categories in filter(None, self.categories):
            check_unique("categories", categories)
            require(
                len(categories) <= _MAX_CATEGORY_COUNT and None not in categories,
                f"a column must have at most {_MAX_CATEGORY_COUNT} categories, none missing",
            )

    @classmethod
    def from_table(cls, X: TableLike) -> FeatureEncoder:
        return cls(categories=[_find_categories(column) for column in _read_columns(X)])

    def transform(self, X: TableLike) -> FloatArray:
        columns = _read_columns(X)
        if len(columns) != len(self.categories):
            raise ValueError(
                f"X has {len(columns)} feature columns; expected {len(self.categories)}, as in fit."
            )
        matrix = np.empty((count_rows(X), len(columns)), order="F")
        for output, column, categories in zip(matrix.T, columns, self.categories, strict=True):
            if categories is None:
                output[:] = _convert_to_floats(column)
            else:
                raw_codes, observed_values = factorize_columns([column], "X", max(len(column), 1))
                code_map = np.array(find_category_indices(observed_values, categories), float)
                np.where(code_map == MISSING_CODE, np.nan, code_map).take(raw_codes, out=output)
        return matrix


def create_default_estimator(encoder: FeatureEncoder, random_state: int) -> EstimatorLike:
    """Return small boosted trees: the rule needs only a coarse estimate of group membership."""
    # Importing this would slow the start of every program that only serves thresholds.
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        learning_rate=0.25,
        max_iter=30,
        max_leaf_nodes=8,
        min_samples_leaf=40,
        l2_regularization=10.0,
        categorical_features=[categories is not None for categories in encoder.categories],
        early_stopping=False,
        random_state=random_state,
    )


def _read_columns(X: TableLike) -> list[Column]:
    try:
        return NamedColumns.from_input(X, "X").columns
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{error} The default group_estimator requires a table. Pass a group_estimator that "
            "accepts this X."
        ) from None


def _convert_to_floats(column: Column) -> FloatArray:
    chunks = get_adapter(column).get_chunks(column)
    if chunks[0].dtype.kind not in "mM":
        return read_floats(column, "For the default group_estimator, each column of X")
    times = np.concatenate(chunks)
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "D")


def _find_categories(column: Column) -> list[Category] | None:
    """Return the most frequent categories first, or None if `column` is numeric."""
    if not get_adapter(column).is_categorical(column):
        return None
    raw_codes, observed_values = factorize_columns([column], "X", max(len(column), 1))
    row_counts = Counter[Category]()
    for value, row_count in zip(observed_values, np.bincount(raw_codes).tolist(), strict=False):
        row_counts[normalize_category(value)] += row_count
    del row_counts[None]
    categories = sorted(row_counts, key=lambda value: (-row_counts[value], repr(value)))
    return categories[:_MAX_CATEGORY_COUNT]
