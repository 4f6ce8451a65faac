"""Groups and labels as integer codes, matched by value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evenhand._data.adapters import get_adapter
from evenhand._data.category_index import (
    CategoryIndex,
    find_category_indices,
    index_categories,
    index_groups,
)
from evenhand._data.category_values import (
    MISSING_CODE,
    TooManyCategoriesError,
    is_normalized,
    normalize_category,
)
from evenhand._data.factorization import Factorization, RawCodes, factorize_pairs
from evenhand._statistics.confusion import UNLABELED
from evenhand._typing import Category, Column, IndexArray, Mask

MAX_ESTIMATOR_GROUPS = 1_000
MAX_METRIC_GROUPS = 100_000
_ZERO_ONE = [0, 1]


@dataclass(slots=True)
class CategoryCodes:
    """Codes as the core reads them: row `i` has `map[raw[i]]`, which may be MISSING_CODE.

    Sorting, merging or excluding categories changes only the short `map`, never the rows.
    """

    raw: RawCodes
    map: list[int]
    category_count: int

    def to_row_codes(self) -> NDArray[np.uint32]:
        return np.array(self.map, np.uint32).take(self.raw)

    def take_rows(self, rows: IndexArray | slice) -> CategoryCodes:
        return CategoryCodes(raw=self.raw[rows], map=self.map, category_count=self.category_count)

    def remap_codes(
        self, new_codes: Sequence[int], category_count: int, missing: int = MISSING_CODE
    ) -> CategoryCodes:
        """Replace each code by `new_codes[code]`, and MISSING_CODE by `missing`."""
        if MISSING_CODE in self.map:
            code_map = [missing if code == MISSING_CODE else new_codes[code] for code in self.map]
        else:
            code_map = [*map(new_codes.__getitem__, self.map)]
        return CategoryCodes(self.raw, code_map, category_count)

    def get_missing_mask(self) -> Mask | None:
        """Return a mask of the rows with a missing value, or None if no code is missing."""
        if MISSING_CODE not in self.map:
            return None
        return np.take([code == MISSING_CODE for code in self.map], self.raw)


class CategoricalColumn(NamedTuple):
    """A column of groups or labels, as codes and the value of each code."""

    codes: CategoryCodes
    #: The value of each code, distinct and sorted. Labels are normalized, and groups only stripped.
    categories: list[Category]
    #: The value of each raw code, in its original representation.
    raw_values: list[Category]

    @classmethod
    def from_columns(cls, columns: Sequence[Column], name: str, limit: int) -> CategoricalColumn:
        """Encode the groups that are the observed combinations of `columns`."""
        raw_codes, raw_values = factorize_columns(columns, name, limit)
        if not all(map(is_normalized, raw_values)):
            # The first spelling is reported, and the order of the codes depends on thread timing.
            order = pd.unique(raw_codes)
            # Some codes may have no row.
            new_code_by_old = np.zeros(len(raw_values), raw_codes.dtype)
            new_code_by_old[order] = np.arange(len(order))
            raw_codes = cast(RawCodes, new_code_by_old.take(raw_codes))
            raw_values = [raw_values[code] for code in order]
        return cls.from_groups((raw_codes, raw_values), name, limit)

    @classmethod
    def from_groups(cls, factorization: Factorization, name: str, limit: int) -> CategoricalColumn:
        return cls._from_factors(factorization, name, limit, index_groups)

    @classmethod
    def from_labels(cls, factorization: Factorization, name: str, limit: int) -> CategoricalColumn:
        return cls._from_factors(factorization, name, limit, _index_labels)

    @classmethod
    def _from_factors(
        cls,
        factorization: Factorization,
        name: str,
        limit: int,
        build_index: Callable[[Sequence[Category], str, int], CategoryIndex],
    ) -> CategoricalColumn:
        raw_codes, raw_values = factorization
        category_count = len(raw_values)
        identity_map = [*range(category_count)]
        if raw_values == identity_map and category_count <= limit:  # Each value equals its code.
            codes = CategoryCodes(raw_codes, identity_map, category_count)
            return cls(codes=codes, categories=raw_values.copy(), raw_values=raw_values)
        index = build_index(raw_values, name, limit)
        return cls(
            codes=CategoryCodes(
                raw=raw_codes, map=index.codes, category_count=len(index.categories)
            ),
            categories=index.categories,
            raw_values=raw_values,
        )

    @classmethod
    def from_constant(cls, row_count: int, value: Category) -> CategoricalColumn:
        raw_codes = np.zeros(row_count, np.uint8)
        if value is None:
            return cls(
                codes=CategoryCodes(raw=raw_codes, map=[MISSING_CODE], category_count=0),
                categories=[],
                raw_values=[None],
            )
        return cls(
            codes=CategoryCodes(raw=raw_codes, map=[0], category_count=1),
            categories=[value],
            raw_values=[value],
        )

    def has_missing(self) -> bool:
        return MISSING_CODE in self.codes.map

    def encode_with_categories(
        self, categories: Sequence[Category], missing: int = MISSING_CODE
    ) -> CategoryCodes:
        """Return codes that index `categories`. Any other value gets the code `missing`."""
        indices = find_category_indices(self.categories, categories)
        new_codes = [missing if index == MISSING_CODE else index for index in indices]
        return self.codes.remap_codes(
            new_codes, len(categories) + (missing != MISSING_CODE), missing
        )

    def encode_missing_last(self) -> CategoryCodes:
        """Return the codes, with an additional last code for missing values."""
        category_count = len(self.categories)
        return self.codes.remap_codes(range(category_count), category_count + 1, category_count)

    def encode_decisions(self, positive_label: Category) -> CategoryCodes:
        """Return the code 1 for the normalized `positive_label`, and 0 for other labels."""
        if positive_label == 1 and self.categories == _ZERO_ONE:
            return self.codes
        return self.codes.remap_codes(
            [int(value == positive_label) for value in self.categories], 2
        )

    def encode_labels(self, positive_label: Category) -> CategoryCodes:
        """As `encode_decisions`, with the code `UNLABELED` for a missing label."""
        return self.encode_decisions(positive_label).remap_codes(_ZERO_ONE, 3, missing=UNLABELED)

    def restrict_categories(self, row_mask: Mask | None) -> CategoricalColumn:
        """Keep all rows, but mark as missing each value that no row in `row_mask` has."""
        if row_mask is None:
            return self
        row_counts = np.bincount(self.codes.raw[row_mask], minlength=len(self.raw_values)).tolist()
        raw_values = [
            value if row_count else None
            for value, row_count in zip(self.raw_values, row_counts, strict=True)
        ]
        old_codes = [
            code if row_count else MISSING_CODE
            for code, row_count in zip(self.codes.map, row_counts, strict=True)
        ]
        used_codes = sorted(set(old_codes) - {MISSING_CODE})
        new_code_by_old = {old_code: new_code for new_code, old_code in enumerate(used_codes)}
        new_codes = [new_code_by_old.get(code, MISSING_CODE) for code in old_codes]
        return CategoricalColumn(
            codes=CategoryCodes(raw=self.codes.raw, map=new_codes, category_count=len(used_codes)),
            categories=[self.categories[code] for code in used_codes],
            raw_values=raw_values,
        )

    def take_rows(self, rows: IndexArray) -> CategoricalColumn:
        return self._replace(codes=self.codes.take_rows(rows))


def _index_labels(labels: Sequence[Category], name: str, limit: int) -> CategoryIndex:
    return index_categories([*map(normalize_category, labels)], name, limit)


def concatenate_factorizations(parts: Sequence[CategoricalColumn]) -> Factorization:
    """Return the raw codes and values of the rows of all `parts`."""
    raw_code_arrays = []
    raw_values: list[Category] = []
    for part in parts:
        raw_code_arrays.append(part.codes.raw.astype(np.uint32) + np.uint32(len(raw_values)))
        raw_values += part.raw_values
    return np.concatenate(raw_code_arrays), raw_values


def factorize_columns(columns: Sequence[Column], name: str, limit: int) -> Factorization:
    """Factorize the combinations of `columns`, as scalars for one column and tuples for several."""
    # Before they are merged, each spelling and each partly missing combination needs a code.
    capacity = 4 * limit + 32
    try:
        raw_codes, raw_values = get_adapter(columns[0]).factorize(columns[0], capacity)
        if len(columns) == 1:
            return raw_codes, raw_values
        keys = [_extend_key((), value) for value in raw_values]
        for column in columns[1:]:
            column_codes, column_values = get_adapter(column).factorize(column, capacity)
            pair_codes, representative_rows = factorize_pairs(
                raw_codes, column_codes, len(column_values), capacity
            )
            pairs = zip(
                raw_codes[representative_rows].tolist(),
                column_codes[representative_rows].tolist(),
                strict=True,
            )
            keys = [_extend_key(keys[first], column_values[second]) for first, second in pairs]
            raw_codes = pair_codes
        return raw_codes, [*keys]
    except TooManyCategoriesError:
        raise TooManyCategoriesError(name, limit) from None
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{name} must hold strings, numbers or booleans: {error}") from None


def _extend_key(key: tuple[Category, ...] | None, value: Category) -> tuple[Category, ...] | None:
    return None if key is None or value is None else (*key, value)
