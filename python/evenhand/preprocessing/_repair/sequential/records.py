"""The stored parts of DependenceRemover's model.

The bindings read the fields by name. The core documents them, and indexes them without checks.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand._serialization.invariants import check_finite, check_indices, check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, FloatArray

#: The core stores ranks, levels and leaves as uint16.
_UINT16_MAX = 2**16 - 1
#: The number of levels of the hidden score column.
SCORE_LEVEL_COUNT = 16
#: Sums and products of stored numbers up to this cannot overflow.
_MAX_MAGNITUDE = 1e100


class BinEncoder(NamedTuple):
    """Maps a column's values to ordered levels, and each level to an output value."""

    edges: FloatArray
    levels: NDArray[np.uint16]
    values: FloatArray

    def check_invariants(self) -> None:
        _check_edges(self.edges)
        check_shape("levels", self.levels, (len(self.edges) + 2,))
        check_shape("values", self.values, (None,))
        check_range("The length of values", len(self.values), 1, _UINT16_MAX)
        check_indices("levels", self.levels, len(self.values))
        # Only the lowest level can represent missing values.
        check_finite("values", self.values[int(np.isnan(self.values[0])) :])


class LabelScore(NamedTuple):
    """The trees that predict y. Their binned score is repaired as a hidden column."""

    splits: NDArray[np.uint32]
    lengths: NDArray[np.uint32]
    terms: FloatArray
    edges: FloatArray

    def check_invariants(self) -> None:
        check_shape("lengths", self.lengths, (None,))
        split_count = int(self.lengths.sum())
        check_shape("splits", self.splits, (3 * split_count,))
        _check_terms(self.terms, split_count + len(self.lengths))
        _check_edges(self.edges)
        check_range("The length of edges", len(self.edges), 0, SCORE_LEVEL_COUNT - 1)
        for tree in np.split(self.splits, 3 * self.lengths.cumsum()[:-1]):
            _check_tree(tree)


class ColumnRegression(NamedTuple):
    """Predicts a column from earlier ones, so that its residual is repaired instead."""

    columns: NDArray[np.uint32]
    lengths: NDArray[np.uint32]
    terms: FloatArray
    response: BinEncoder
    residual: BinEncoder

    def check_invariants(self) -> None:
        check_shape("columns", self.columns, (None,))
        check_shape("lengths", self.lengths, self.columns.shape)
        _check_terms(self.terms, int(self.lengths.sum()))


class ConditionalQuantileMap(NamedTuple):
    """Maps each group's quantiles of a column to the target's, in each leaf of a tree."""

    column: int
    regression: ColumnRegression | None
    splits: NDArray[np.uint32]
    pooled_ranks: Annotated[NDArray[np.uint16], SavedKey("pooled")]
    min_spans: NDArray[np.uint16]
    target_ranks: Annotated[NDArray[np.uint16], SavedKey("target")]
    subgroups: Annotated[NDArray[np.uint32], SavedKey("cells")]
    pooled_vertices: Annotated[NDArray[np.uint16], SavedKey("pooled_corners")]
    subgroup_vertices: Annotated[NDArray[np.uint16], SavedKey("own_corners")]
    subgroup_sizes: Annotated[FloatArray, SavedKey("sizes")]

    @property
    def leaf_count(self) -> int:
        return len(self.splits) // 3 + 1

    def check_invariants(self) -> None:
        _check_tree(self.splits)
        _check_ranks("pooled", self.pooled_ranks, self.leaf_count)
        check_shape("min_spans", self.min_spans, (self.leaf_count,))
        check_shape(
            "target", self.target_ranks, self.pooled_ranks.shape if self.target_ranks.size else (0,)
        )
        if self.target_ranks.size:
            _check_ranks("target", self.target_ranks, self.leaf_count)
        check_shape("sizes", self.subgroup_sizes, (None,))
        check_range("sizes", self.subgroup_sizes, 0, _MAX_MAGNITUDE)
        check_indices("cells", self.subgroups, len(self.subgroup_sizes))
        _check_ranks("pooled_corners", self.pooled_vertices, len(self.subgroup_sizes))
        check_shape("own_corners", self.subgroup_vertices, self.pooled_vertices.shape)
        _check_ranks("own_corners", self.subgroup_vertices, len(self.subgroup_sizes))

    def check_dimensions(
        self, level_counts: Sequence[int], group_count: int, earlier_columns: set[int]
    ) -> None:
        """Check consistency with the rest of the model, whose columns have `level_counts`."""
        level_count = level_counts[self.column]
        inputs = self.splits[1::3].tolist()
        if regression := self.regression:
            inputs += regression.columns.tolist()
        require(
            earlier_columns.issuperset(inputs), "Each item of links must use only earlier columns"
        )
        if regression:
            require(
                regression.lengths.tolist()
                == [level_counts[index] for index in regression.columns],
                "regression.lengths must be the level counts of regression.columns",
            )
            check_shape("regression.response.values", regression.response.values, (level_count,))
            level_count = len(regression.residual.values)
        check_shape("pooled", self.pooled_ranks, (self.leaf_count * (level_count + 1),))
        check_shape("cells", self.subgroups, (self.leaf_count * group_count,))


def _check_edges(edges: FloatArray) -> None:
    check_shape("edges", edges, (None,))
    check_finite("edges", edges)
    require((edges[1:] >= edges[:-1]).all(), "edges must be sorted")


def _check_terms(terms: FloatArray, length: int) -> None:
    check_shape("terms", terms, (length,))
    check_range("terms", terms, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def _check_tree(splits: Array) -> None:
    check_shape("splits", splits, (splits.size // 3 * 3,))
    leaves = splits[::3]
    check_range("The number of splits", len(leaves), 0, _UINT16_MAX - 1)
    require((leaves <= np.arange(len(leaves))).all(), "splits must divide existing leaves")
    check_range("The levels in splits", splits[2::3], 0, _UINT16_MAX)


def _check_ranks(name: str, ranks: Array, list_count: int) -> None:
    """Check that `ranks` is `list_count` lists of equal length, each a distribution function."""
    check_shape(name, ranks, (None,))
    require(
        0 < list_count < len(ranks) and len(ranks) % list_count == 0,
        f"{name} must consist of {list_count} lists of equal length; got {len(ranks)} values",
    )
    lists = ranks.reshape(list_count, -1)
    is_sorted = (lists[:, 1:] >= lists[:, :-1]).all()
    require(
        is_sorted and not lists[:, 0].any() and (lists[:, -1] == _UINT16_MAX).all(),
        f"Each list in {name} must increase from 0 to {_UINT16_MAX}",
    )
