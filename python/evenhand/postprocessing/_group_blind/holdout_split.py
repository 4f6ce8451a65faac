"""The division of rows into those that train the group model and those that are held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evenhand._typing import Array, FloatArray, IndexArray

#: Its multiples, modulo 1, are spread evenly over any run of consecutive rows.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
#: Enough for an estimator with its own cross-validation or neighbour count.
_MIN_TRAINING_ROWS_PER_STRATUM = 10


class NestedSplit(NamedTuple):
    """Stratified subsets of rows, where each contains all smaller ones."""

    rows: IndexArray
    #: Each row's index in its stratum's order of selection, and the size of that stratum.
    ranks: IndexArray
    stratum_sizes: IndexArray

    @classmethod
    def from_strata(
        cls, rows: IndexArray, strata: Array, sort_keys: Sequence[Array], seed: int
    ) -> NestedSplit:
        """Sample systematically along `sort_keys`, so that the order of `rows` has no effect.

        `strata` and each of `sort_keys`, the most significant first, have one value per row.
        """
        generator = np.random.default_rng(seed)
        offset = generator.random()
        order = np.argsort(sort_keys[0])
        if not np.diff(sort_keys[0][order]).all():
            shuffled = generator.permutation(len(rows))
            order = shuffled[np.lexsort([key[shuffled] for key in reversed(sort_keys)])]
        order = order[np.argsort(strata[order], kind="stable")]
        sizes = np.unique(strata, return_counts=True)[1]
        ranks = np.empty(len(rows), np.intp)
        stratum_sizes = np.empty(len(rows), np.intp)
        for members in np.split(order, sizes.cumsum()[:-1]):
            priorities: FloatArray = (offset + _GOLDEN_RATIO * np.arange(len(members))) % 1
            ranks[members[np.argsort(priorities)]] = np.arange(len(members))
            stratum_sizes[members] = len(members)
        return cls(rows=rows, ranks=ranks, stratum_sizes=stratum_sizes)

    def select_rows(self, fraction: float) -> IndexArray:
        """Return about `fraction` of each stratum, and at least one of its rows."""
        minimum = np.clip(self.stratum_sizes // 2, 1, _MIN_TRAINING_ROWS_PER_STRATUM)
        return self.rows[self.ranks < np.maximum(np.rint(fraction * self.stratum_sizes), minimum)]
