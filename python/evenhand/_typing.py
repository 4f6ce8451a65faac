"""Type aliases and protocols that the whole package uses."""

from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

#: A table or vector of any library, or any other input that a model accepts.
type TableLike = Any
#: One column, as a container adapter returns it.
type Column = Any
#: A group, label or category, as a Python scalar or a tuple of them. None is missing.
type Category = Hashable
#: The name of a column or model, or None if it has none.
type Name = Hashable

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]
#: 1 for each positive decision.
type Decisions = NDArray[np.uint8]
#: The last three axes are the label (negative, positive, unlabeled), the decision, and the weight
#: and sum of squared weights.
type Counts = NDArray[np.float64]


class EstimatorLike(Protocol):
    """A caller's estimator, with scikit-learn's interface for parameters and fitting."""

    def get_params(self, deep: bool = ...) -> dict[str, object]: ...

    def set_params(self, **params: object) -> object: ...

    def fit(self, X: TableLike, y: TableLike, **params: object) -> object: ...


class PredictorLike(Protocol):
    """A fitted model. Its other methods and attributes are optional, and read by `getattr`."""

    def predict(self, X: TableLike, /, **params: object) -> TableLike: ...


class ScoreFunction(Protocol):
    """A function, or a model's bound method, that returns a score or label for each row."""

    def __call__(self, X: TableLike, /) -> TableLike: ...


class SplitterLike(Protocol):
    """A cross-validation splitter."""

    def split(
        self, X: TableLike, y: TableLike = ..., **params: object
    ) -> Iterable[tuple[IndexArray, IndexArray]]: ...


#: What a post-processor can wrap.
type ModelLike = EstimatorLike | PredictorLike | ScoreFunction
