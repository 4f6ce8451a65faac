"""The loss that FairnessThresholder minimizes."""

from collections.abc import Callable
from numbers import Real

import numpy as np

from evenhand._constraints.problem import ZERO_ONE_COST, CostMatrix, parse_cost
from evenhand._data.categorical import CategoryCodes
from evenhand._data.category_values import normalize_category
from evenhand._data.dataset import EncodedDataset
from evenhand._formatting import emit_warning
from evenhand._meta_estimator.response import ScoringModel
from evenhand._signature import get_signature
from evenhand._typing import FloatArray
from evenhand._validation import check_option
from evenhand.exceptions import IgnoredParameterWarning
from evenhand.postprocessing._reject_option.rule import NO_ADJUSTMENT, Adjustment

type AdjustmentLoss = Callable[[Adjustment], float]

_USES_COST = {"error": False, "classiferror": False, "cost": True, "classifcost": True}


def check_loss_function(loss_function: object) -> bool:
    """Raise if `loss_function` is invalid, and return whether it can use `cost`."""
    if callable(loss_function):
        return True
    name = loss_function.lower() if isinstance(loss_function, str) else loss_function
    return _USES_COST[check_option("loss_function", name, _USES_COST)]


def resolve_cost(loss_function: object, cost: object) -> CostMatrix:
    """Return the cost of each true class (row) and predicted class (column)."""
    matrix = parse_cost(cost)
    if not check_loss_function(loss_function) and cost is not None:
        emit_warning(
            'cost has no effect unless loss_function is "cost" or a function that takes it.',
            IgnoredParameterWarning,
        )
        return ZERO_ONE_COST
    return matrix


def create_custom_loss(
    sides: CategoryCodes,
    *,
    function: Callable[..., float],
    cost: CostMatrix,
    model: ScoringModel,
    dataset: EncodedDataset,
    scores: FloatArray,
) -> AdjustmentLoss:
    """Bind `function` to the labeled rows. It is passed the optional arguments that it declares."""
    labeled_rows = dataset.get_included_indices(labeled_only=True)
    parameters = get_signature(function).parameters
    dataset = dataset.take_rows(labeled_rows)
    scores = scores[labeled_rows]
    sides = sides.take_rows(labeled_rows)
    if dataset.weights is not None and "sample_weight" not in parameters:
        raise ValueError(
            "loss_function has no sample_weight argument, so it would ignore the weights."
        )
    classes = model.classes
    boundary = model.boundary
    label_codes = dataset.labels.encode_labels(normalize_category(classes.pos_label))
    y_true = classes.decode_decisions(label_codes.to_row_codes() == 1)
    unadjusted_decisions = NO_ADJUSTMENT.compute_decisions(scores, sides, boundary)

    def compute_loss(adjustment: Adjustment) -> float:
        decisions = adjustment.compute_decisions(scores, sides, boundary)
        # The arguments are copies, so that a function that mutates them cannot affect later calls.
        weights = None if dataset.weights is None else dataset.weights.copy()
        available = {"cost": np.array(cost), "sample_weight": weights}
        if "y_score" in parameters:
            # The columns are in the order of classes_, and swapped in rows whose decision changed.
            y_score = np.column_stack([boundary.is_probability - scores, scores])
            is_swapped = (decisions != unadjusted_decisions) == bool(classes.positive_index)
            y_score[is_swapped] = y_score[is_swapped, ::-1]
            available["y_score"] = y_score
        keywords = {name: value for name, value in available.items() if name in parameters}
        loss = function(y_true.copy(), classes.decode_decisions(decisions), **keywords)
        is_scalar = isinstance(loss, Real) or np.shape(loss) == ()
        if not is_scalar or loss is None or np.isnan(loss):
            raise ValueError(f"loss_function must return one number; got {loss!r}.")
        return float(loss)

    return compute_loss
