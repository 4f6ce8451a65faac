"""Checks that a copied or reloaded estimator is the model that a rule was tuned for."""

import numpy as np

from evenhand._data.rows import take_row_subset
from evenhand._meta_estimator.boosters import has_method
from evenhand._meta_estimator.column_assignment import ColumnAssignment, match_feature_names
from evenhand._meta_estimator.fingerprint import (
    are_outputs_close,
    check_feature_count,
    compute_fingerprint_from_schema,
    create_mismatch_error,
)
from evenhand._meta_estimator.introspection import (
    copy_fitted_model,
    create_copy_error,
    get_fitted_feature_count,
    get_fitted_feature_names,
    get_model_classes,
    has_generated_names,
    is_fitted,
)
from evenhand._meta_estimator.response import ScoringModel
from evenhand._meta_estimator.synthetic_rows import (
    SYNTHETIC_ROW_COUNT,
    RowSchema,
    select_sample_indices,
)
from evenhand._typing import FloatArray, TableLike


def attach_fingerprint(model: ScoringModel, schema: RowSchema | None) -> ScoringModel:
    """Return `model` with the fingerprint of its scores for the rows of `schema`."""
    if model.estimator is None:
        return model
    fingerprint = compute_fingerprint_from_schema(model.estimator, model.compute_scores, schema)
    return model._replace(fingerprint=fingerprint)


def verify_copy(
    model: ScoringModel, original: object, X: TableLike | None, scores: FloatArray
) -> None:
    """Raise TypeError if `model.estimator` scores a few rows differently from `original`.

    `scores` are the copy's scores for `X`. `X` is None if the rows are on Dask workers, and the
    fingerprint's rows are used then.
    """
    if model.estimator is original:
        return
    if X is not None:
        indices = select_sample_indices(X, SYNTHETIC_ROW_COUNT)
        rows = take_row_subset(X, indices)
        scores = scores[indices]
    elif model.fingerprint and model.fingerprint.schema:
        rows = model.fingerprint.schema.build_rows()
        scores = model.compute_scores(rows)
    else:
        return
    original_model = model._replace(estimator=original)
    expected = original_model.compute_scores(rows)
    # A model's scores can depend on the batch, so a mismatch is confirmed on the same batch.
    if are_outputs_close(scores, expected) or are_outputs_close(
        model.compute_scores(rows), expected
    ):
        return
    # A model with random output does not even match itself.
    if np.array_equal(original_model.compute_scores(rows), expected):
        raise create_copy_error(original, "its deep copy returns different scores")


def verify_loaded_model(model: ScoringModel, assignment: ColumnAssignment) -> ScoringModel:
    """Return `model` with a copy of its estimator. Raise ValueError if that is another model."""
    estimator = model.estimator
    if not is_fitted(estimator):
        raise create_mismatch_error("estimator", "it is not fitted")
    model = model._replace(estimator=copy_fitted_model(estimator))
    _check_interface(model)
    expected_classes = model.classes.labels.tolist()
    classes = get_model_classes(estimator)
    if classes is not None and classes.tolist() != expected_classes:
        reason = f"it has the classes {classes.tolist()}; expected {expected_classes}"
        raise create_mismatch_error("estimator", reason)
    if model.fingerprint is not None:
        model.fingerprint.check_model("estimator", model.estimator, model.compute_scores)
    elif estimator is not None:
        _check_features(estimator, assignment)
    elif assignment.model_indices is not None and len(assignment.model_indices) not in (1, 2):
        raise ValueError(
            f"layout.model has {len(assignment.model_indices)} score columns; expected 1 or 2."
        )
    return model


def _check_interface(model: ScoringModel) -> None:
    if model.method is not None:
        if not has_method(model.estimator, model.method):
            raise create_mismatch_error("estimator", f"it has no method {model.method}")
    elif not (model.estimator is None or callable(model.estimator)):
        raise create_mismatch_error("estimator", "it is not a function")


def _check_features(estimator: object, assignment: ColumnAssignment) -> None:
    """Compare the features of `estimator` with the columns that `assignment` passes to it."""
    if assignment.table_schema is None:
        return
    actual_names = get_fitted_feature_names(estimator) if assignment.table_schema.names else []
    if actual_names and not has_generated_names(estimator):
        indices = match_feature_names(estimator, assignment.table_schema)
        if indices and assignment.model_indices is not None and indices != assignment.model_indices:
            expected_names = [
                assignment.table_schema.get_column_id(index) for index in assignment.model_indices
            ]
            reason = f"it has the features {actual_names}; expected {expected_names}"
            raise create_mismatch_error("estimator", reason)
        if indices:  # It may also have been fitted on columns that it does not need.
            return
    column_count = len(assignment.feature_indices)
    ignores_extra_columns = type(estimator).__module__.startswith("catboost")
    if not (ignores_extra_columns and get_fitted_feature_count(estimator) < column_count):
        check_feature_count("estimator", estimator, column_count)
