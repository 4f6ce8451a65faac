"""The weighted distribution of some numbers."""

from typing import NamedTuple

import numpy as np

from evenhand._typing import FloatArray, IndexArray


class Distribution(NamedTuple):
    """Of the values that are not missing."""

    #: Distinct and rising.
    values: FloatArray
    #: 0, and then the share up to and including each value.
    shares: FloatArray
    weight: float

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray) -> Distribution:
        if even := weights.min() == weights.max():  # Then no order is needed, which is faster.
            values = np.sort(values)
        else:
            order = np.argsort(values)
            values, weights = values[order], weights[order]
        if not len(values := values[: np.searchsorted(values, np.nan)]):
            return cls(values=values, shares=np.zeros(1), weight=0.0)
        ends = np.flatnonzero(np.append(values[1:] != values[:-1], True))
        running = (ends + 1) * weights[0] if even else weights.cumsum()[ends]
        return cls(
            values=values[ends] + 0.0,
            shares=np.append(0, running / running[-1]),
            weight=running[-1],
        )

    def positions(self, ranks: FloatArray) -> IndexArray:
        """Where among the values the quantiles at some ranks are."""
        return np.searchsorted(self.shares[1:-1], ranks)
