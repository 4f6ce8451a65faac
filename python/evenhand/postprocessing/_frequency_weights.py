"""The post-processors' `weight_type`, and the expansion of frequency weights to rows."""

from collections.abc import Iterable

import numpy as np
from sklearn.model_selection import PredefinedSplit

from evenhand._constraints.problem import Problem
from evenhand._data.columns import read_single_column
from evenhand._data.inputs import Inputs, is_column_id
from evenhand._data.partitions import is_lazy
from evenhand._data.rows import check_aligned_rows, count_rows, take_row_subset
from evenhand._data.weights import (
    AmbiguousWeightsError,
    WeightSummary,
    WeightType,
    check_total_weight,
    read_weights,
)
from evenhand._meta_estimator.cross_fitting import take_keywords
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords
from evenhand.postprocessing._validation_set import ValidationSet

_MAX_EXPANDED_ROW_COUNT = 20_000_000


def resolve_weight_type(
    problem: Problem, validation_set: ValidationSet, weight_type: WeightType | None
) -> Problem:
    """Return `problem` with its weight type. Raise if ``confidence`` needs an ambiguous one."""
    # A holdout split can rescale the weights of the validation set.
    weights = (validation_set.training_set or validation_set).dataset.weights
    if weight_type != "sampling":
        weight_type = WeightSummary.from_weights(weights).resolve_weight_type(weight_type)
    if weight_type is None and problem.confidence is not None:
        raise AmbiguousWeightsError("confidence")
    return problem._replace(weight_type=weight_type)


def expand_frequency_weights(
    inputs: Inputs, keywords: Keywords, cv: CrossValidationLike
) -> tuple[Inputs, Keywords]:
    """Repeat each row as often as its weight says, so that folds can divide the repetitions.

    A fold that held all repetitions of a row would not be a random sample. The inputs are returned
    unchanged if `cv` lists row indices, and if they are lazy, which `fit` rejects.
    """
    lists_indices = isinstance(cv, PredefinedSplit | Iterable)
    if inputs.sample_weight is None or lists_indices or any(map(is_lazy, inputs)):
        return inputs, keywords
    weights = read_weights(read_single_column(inputs.sample_weight, "sample_weight"))
    assert weights is not None
    WeightSummary.from_weights(weights).resolve_weight_type("frequency")
    check_total_weight(weights.sum())
    if weights.sum() > max(_MAX_EXPANDED_ROW_COUNT, len(weights)):
        raise ValueError(
            'weight_type="frequency" repeats the rows to fit a model, but sample_weight sums to '
            f"{weights.sum():,.0f}, above the limit of {_MAX_EXPANDED_ROW_COUNT:,}. "
            "Fit on a sample of the rows."
        )
    columns = {
        name: value
        for name, value in inputs._asdict().items()
        if value is not None and not (name == "y" and is_column_id(value))
    }
    check_aligned_rows(list(columns), list(columns.values()))
    del columns["sample_weight"]
    rows = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
    expanded = {name: take_row_subset(value, rows) for name, value in columns.items()}
    return (
        inputs._replace(sample_weight=None, **expanded),
        take_keywords(keywords, rows, count_rows(inputs.X)),
    )
