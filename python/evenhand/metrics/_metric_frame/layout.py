"""The subgroups and strata of a MetricFrame, and their rows in fairlearn's tables."""

import math
from itertools import accumulate, groupby
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd

from evenhand._data.categorical import MAX_METRIC_GROUPS
from evenhand._data.category_index import index_categories
from evenhand._formatting import format_values
from evenhand._serialization.invariants import check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Category, IndexArray, Mask, Name
from evenhand.metrics._metric_frame.rows import FeatureNames

_MAX_COMBINATIONS = 10_000_000


class TableIndex(NamedTuple):
    #: Every combination of the features' values.
    combinations: pd.Index
    #: The row of each observed combination.
    observed_rows: IndexArray


class SubgroupLayout(NamedTuple):
    """A stratum is the subgroups with equal control features, or all of them if there are none.

    A metric has a value in each *slot*: first the subgroups, and then the strata.
    """

    features: FeatureNames
    #: Sorted, so that each stratum is contiguous. Tuples, if there are several features.
    subgroups: Annotated[list[Category], SavedKey("cells")]
    #: The number of subgroups in each stratum.
    stratum_sizes: Annotated[list[int], SavedKey("sizes")]

    @classmethod
    def from_subgroups(cls, features: FeatureNames, subgroups: list[Category]) -> SubgroupLayout:
        sizes = [len(subgroups)]
        if control_count := len(features.control):
            strata = groupby(subgroups, lambda key: key[:control_count])  # type: ignore[index]
            sizes = [len(list(members)) for _, members in strata]
        return cls(features=features, subgroups=subgroups, stratum_sizes=sizes)

    def check_invariants(self) -> None:
        # The messages name the stored keys.
        names = self.feature_names
        require(self.features.sensitive, "features.sensitive must not be empty")
        check_unique("features", names)
        require(
            self.subgroups and None not in self.subgroups, "cells must not be empty or contain None"
        )
        check_unique("cells", self.subgroups)
        if len(names) > 1:
            require(
                all(
                    isinstance(key, tuple) and len(key) == len(names) and None not in key
                    for key in self.subgroups
                ),
                "each entry of cells must have one value for each feature",
            )
        expected = SubgroupLayout.from_subgroups(self.features, self.subgroups)
        require(
            self.stratum_sizes == expected.stratum_sizes,
            "sizes must be the number of cells in each stratum",
        )

    @property
    def feature_names(self) -> list[Name]:
        return self.features.control + self.features.sensitive

    @property
    def slot_count(self) -> int:
        return len(self.subgroups) + len(self.stratum_sizes)

    def compute_stratum_codes(self) -> IndexArray:
        """Return the stratum of each subgroup."""
        return np.arange(len(self.stratum_sizes)).repeat(self.stratum_sizes)

    def has_empty_combinations(self) -> bool:
        """Return whether some combination of the features' values has no rows."""
        return len(self.feature_names) > 1 and len(self.subgroups) != math.prod(
            len(set(values)) for values in zip(*self.subgroups, strict=True)
        )

    def describe_slot(self, slot: int) -> str:
        if slot < len(self.subgroups):
            return f"the group {self.subgroups[slot]!r}"
        if not self.features.control:
            return "all rows together"
        key = self._list_stratum_keys()[slot - len(self.subgroups)]
        return f"all rows with {format_values(key)}"

    def format_subgroups(self, slot_mask: Mask) -> str:
        """Format the subgroups that `slot_mask` selects, for a message."""
        codes = np.flatnonzero(slot_mask[: len(self.subgroups)])
        return format_values([self.subgroups[code] for code in codes])

    def build_subgroup_index(self) -> TableIndex:
        names = self.feature_names
        keys = [(subgroup,) for subgroup in self.subgroups] if len(names) == 1 else self.subgroups
        return _build_product_index(keys, names)  # type: ignore[arg-type]

    def build_stratum_index(self) -> TableIndex:
        return _build_product_index(self._list_stratum_keys(), self.features.control)

    def _list_stratum_keys(self) -> list[tuple[Category, ...]]:
        last_subgroups = [self.subgroups[end - 1] for end in accumulate(self.stratum_sizes)]
        return [key[: len(self.features.control)] for key in last_subgroups]  # type: ignore[index]


def _build_product_index(keys: list[tuple[Category, ...]], names: list[Name]) -> TableIndex:
    columns = list(zip(*keys, strict=True))
    if len(names) == 1:
        return TableIndex(
            combinations=build_flat_index(list(columns[0])).rename(names[0]),
            observed_rows=np.arange(len(keys)),
        )
    indexes = [
        index_categories(column, "sensitive_features", MAX_METRIC_GROUPS) for column in columns
    ]
    levels = [index.categories for index in indexes]
    shape = [len(level) for level in levels]
    if (size := math.prod(shape)) > _MAX_COMBINATIONS:
        raise ValueError(
            f"The table would have a row for each of {size:,} combinations of "
            f"{format_values(names)}; the limit is {_MAX_COMBINATIONS:,}. Combine the features "
            "into one, which has only the observed combinations."
        )
    all_codes = np.unravel_index(np.arange(size), shape)
    return TableIndex(
        combinations=pd.MultiIndex(
            [*map(build_flat_index, levels)], all_codes, names=names, verify_integrity=False
        ),
        observed_rows=np.asarray(np.ravel_multi_index([index.codes for index in indexes], shape)),
    )


def build_flat_index(values: list[Category]) -> pd.Index:
    """Return an index that is not a MultiIndex, even if `values` are tuples."""
    return pd.Index(values, tupleize_cols=False)
