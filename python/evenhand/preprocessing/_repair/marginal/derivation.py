"""The columns that DisparateImpactRemover recomputes from another column's repaired values."""

from typing import NamedTuple

import numpy as np

from evenhand._serialization.invariants import check_finite, check_indices, check_shape
from evenhand._serialization.schema import require
from evenhand._typing import Category, FloatArray


class FeatureSummary(NamedTuple):
    """The input of the core's search for derivations, which documents the fields."""

    values: FloatArray
    is_categorical: bool
    is_on_grid: bool
    value_count: int


class Derivation(NamedTuple):
    """The function from the feature `source` to the feature `column`. The core documents it."""

    column: int
    source: int
    inputs: FloatArray
    outputs: FloatArray
    missing_output: FloatArray
    is_stepped: bool
    is_integer_valued: bool

    def check_invariants(self) -> None:
        for name in ("inputs", "outputs", "missing_output"):
            check_shape(name, getattr(self, name), (None,))
        require(0 < len(self.inputs) == len(self.outputs), "each input must have one output")
        check_finite("inputs and outputs", [self.inputs, self.outputs])
        require((self.inputs[1:] > self.inputs[:-1]).all(), "inputs must be increasing")
        require(not np.isinf(self.missing_output).any(), "missing_output must not be infinite")

    def check_codes(self, categories: list[Category]) -> None:
        """Check that the outputs are valid codes of a column with these `categories`."""
        require(self.is_stepped, "is_stepped must be true for a categorical column")
        check_indices("outputs", np.append(self.outputs, self.missing_output), len(categories))

    def list_outputs(self) -> FloatArray:
        """Return numbers such that a dtype which holds them holds every output."""
        fractions = [] if self.is_stepped or self.is_integer_valued else [0.5]
        return np.concatenate([self.outputs, self.missing_output, fractions])
