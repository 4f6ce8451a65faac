"""Recognizing a fitted model by its output on synthetic rows.

Unlike a hash, the output is the same after any kind of serialization, and on another machine or
library version. The fingerprint contains no training row (see `synthetic_rows`).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evenhand._meta_estimator.introspection import get_fitted_feature_count
from evenhand._meta_estimator.synthetic_rows import SYNTHETIC_ROW_COUNT, RowSchema, infer_row_schema
from evenhand._serialization.invariants import check_finite, check_shape
from evenhand._serialization.schema import require
from evenhand._typing import FloatArray, TableLike

#: From a model's input to one number or one vector for each row, such as ``predict_proba``.
type PredictFunction = Callable[[TableLike], ArrayLike]

#: Relative to the range of the outputs, and to their magnitude.
_RANGE_TOLERANCE = 1e-3
_MAGNITUDE_TOLERANCE = 1e-5
#: Rounding on another machine can move a row across a tree's split, or reorder tied neighbours.
_MAX_MISMATCH_FRACTION = 1 / 32


class Fingerprint(NamedTuple):
    """A model's output for the synthetic rows of `schema`."""

    #: 0 if the model does not report it.
    feature_count: int
    #: Both are None if the model rejects synthetic rows, or if its output is random.
    schema: RowSchema | None
    outputs: FloatArray | None

    def check_invariants(self) -> None:
        require(self.feature_count >= 0, "feature_count must not be negative")
        require(
            (self.schema is None) == (self.outputs is None), "schema and outputs must be paired"
        )
        if self.outputs is not None:
            check_shape("outputs", self.outputs, (SYNTHETIC_ROW_COUNT, None))
            check_finite("outputs", self.outputs)

    def check_model(self, parameter: str, estimator: object, predict: PredictFunction) -> None:
        """Raise ValueError, naming `parameter`, unless `estimator` is the fingerprinted model."""
        check_feature_count(parameter, estimator, self.feature_count)
        if self.schema is None or self.outputs is None:
            return
        try:
            outputs = _compute_outputs(predict, self.schema.build_rows())
        except ImportError:  # The model was fitted on a container that is not installed here.
            return
        except Exception as error:
            reason = f"it raises {error!r} on input that the saved model accepted"
            raise create_mismatch_error(parameter, reason) from error
        if not are_outputs_close(outputs, self.outputs):
            raise create_mismatch_error(parameter, "its output differs from the stored fingerprint")


def compute_fingerprint(estimator: object, predict: PredictFunction, X: TableLike) -> Fingerprint:
    """Fingerprint a fitted `estimator`, given any valid input `X` of its method `predict`."""
    return compute_fingerprint_from_schema(estimator, predict, infer_row_schema(X))


def compute_fingerprint_from_schema(
    estimator: object, predict: PredictFunction, schema: RowSchema | None
) -> Fingerprint:
    outputs = None if schema is None else _compute_reproducible_outputs(predict, schema)
    return Fingerprint(
        feature_count=int(get_fitted_feature_count(estimator)),
        schema=None if outputs is None else schema,
        outputs=outputs,
    )


def check_feature_count(parameter: str, estimator: object, expected_count: int) -> None:
    """Raise ValueError if both feature counts are known (not 0) and differ."""
    actual_count = get_fitted_feature_count(estimator)
    if actual_count and expected_count and actual_count != expected_count:
        reason = f"it has {actual_count} features; expected {expected_count}"
        raise create_mismatch_error(parameter, reason)


def create_mismatch_error(parameter: str, reason: str) -> ValueError:
    return ValueError(
        f"{parameter} is not the model that was saved: {reason}. Pass the saved object's "
        f"{parameter}_, or fit again with the new model."
    )


def are_outputs_close(actual: FloatArray, expected: FloatArray) -> bool:
    """Return whether two arrays of a model's outputs are equal up to rounding."""
    if actual.shape != expected.shape:
        return False
    with np.errstate(all="ignore"):
        tolerance = _RANGE_TOLERANCE * np.ptp(expected, axis=0)
        tolerance = tolerance + _MAGNITUDE_TOLERANCE * np.abs(expected)
        is_close = np.abs(actual - expected) <= tolerance
    mismatch_fraction = 1 - is_close.reshape(len(actual), -1).all(axis=1).mean()
    return bool(mismatch_fraction <= _MAX_MISMATCH_FRACTION)


def _compute_reproducible_outputs(predict: PredictFunction, schema: RowSchema) -> FloatArray | None:
    try:
        # Each call gets new rows, since a model may modify its input.
        outputs = _compute_outputs(predict, schema.build_rows())
        repeated_outputs = _compute_outputs(predict, schema.build_rows())
    except Exception:  # Any model may reject synthetic rows, and that must not fail the fit.
        return None
    is_reproducible = np.allclose(outputs, repeated_outputs, rtol=_MAGNITUDE_TOLERANCE, atol=1e-12)
    return outputs if is_reproducible and np.isfinite(outputs).all() else None


def _compute_outputs(predict: PredictFunction, rows: TableLike) -> FloatArray:
    with np.errstate(all="ignore"):
        return np.array(predict(rows), float).reshape(SYNTHETIC_ROW_COUNT, -1)
