"""Warnings about the result of a prototype fit."""

from evenhand._formatting import emit_warning
from evenhand.exceptions import ConstantPredictionWarning, ConvergenceWarning
from evenhand.preprocessing._prototypes.model import PrototypeModel
from evenhand.preprocessing._prototypes.optimization import TERM_PARAMETERS, OptimizerResult
from evenhand.preprocessing._prototypes.training_set import PrototypeTrainingSet


def warn_if_not_converged(result: OptimizerResult, max_iter: int) -> None:
    if len(result.loss_curve) == max_iter:
        emit_warning(
            f"The fit stopped at max_iter={max_iter}. Raise it to continue.", ConvergenceWarning
        )
    elif result.stalled:
        emit_warning("The fit stalled before it converged. Standardise X.", ConvergenceWarning)


def warn_if_constant(
    model: PrototypeModel,
    training_set: PrototypeTrainingSet,
    weights: dict[str, float],
    selection_rate: float,
) -> None:
    """Warn if a class is predicted at under a tenth of its frequency, and name the likely cause."""
    base_rate = training_set.totals.base_rate
    class_index = int(selection_rate < base_rate)
    label_fraction = base_rate if class_index else 1 - base_rate
    predicted_fraction = selection_rate if class_index else 1 - selection_rate
    if predicted_fraction >= label_fraction / 10:
        return
    # A dominant fairness term is minimized to near 0, so its weight says more than its value.
    has_groups = len(training_set.groups) > 1
    influences = {
        "reconstruction": weights["reconstruction"] * model.loss_terms["reconstruction"],
        "fairness": weights["fairness"] / len(model.coef) / 10 if has_groups else 0,
    }
    term = max(influences, key=influences.__getitem__)
    if influences[term] > weights["classification"] * model.loss_terms["classification"] / 10:
        cause = f"The {term} term dominates: lower {TERM_PARAMETERS[term]}, or raise target_weight."
        if term == "reconstruction":
            cause += " Standardise X, if it is not."
    else:
        cause = "The classification term dominates already: raise n_prototypes or n_init."
    emit_warning(
        "The model predicts one class for nearly every row: "
        f"{model.get_labels().tolist()[class_index]!r} is {label_fraction:.1%} of the labels but "
        f"{predicted_fraction:.1%} of the predictions. {cause}",
        ConstantPredictionWarning,
    )
