"""Running the core's optimizer on the prototype objective."""

from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from evenhand import _evenhand as core
from evenhand._typing import FloatArray
from evenhand.preprocessing._prototypes.training_set import ObjectiveSource

#: Each term of the objective, in the core's order, and the parameter that weights it.
TERM_PARAMETERS = {
    "reconstruction": "reconstruct_weight",
    "classification": "target_weight",
    "fairness": "fairness_weight",
}
#: With reconstruct_weight="auto", the weighted reconstruction term of a constant representation.
_AUTO_RECONSTRUCTION_LOSS = 0.1


class OptimizerSettings(NamedTuple):
    term_weights: list[float]
    tol: float
    max_iter: int


class OptimizerResult(NamedTuple):
    #: The centred prototypes, `coef` and `alpha`, concatenated.
    point: FloatArray
    loss: float
    terms: list[float]
    #: The weighted fraction of rows for which the second class is predicted.
    selected_fraction: float
    loss_curve: list[float]
    stalled: bool


def minimize_objective(
    source: ObjectiveSource,
    subsample: ObjectiveSource | None,
    start: FloatArray,
    settings: OptimizerSettings,
    show_progress: bool = False,
) -> OptimizerResult:
    if not show_progress:
        return OptimizerResult(**core.fit_prototypes(source, subsample, start, settings, None))
    with tqdm(total=settings.max_iter, desc="Prototypes") as bar:

        def update_bar(loss: float) -> None:
            bar.set_postfix(loss=f"{loss:.6g}", refresh=False)
            bar.update()

        result = core.fit_prototypes(source, subsample, start, settings, update_bar)
        bar.total = bar.n
        return OptimizerResult(**result)


def compute_auto_weight(source: ObjectiveSource, center: FloatArray) -> float:
    """Return the reconstruction weight that leaves the classification term dominant."""
    # The reconstruction error of one prototype at the mean is the total variance.
    point = np.concatenate([np.zeros(len(center)), [0.5], np.ones(len(center))])
    settings = OptimizerSettings(term_weights=[1.0, 0.0, 0.0], tol=0.0, max_iter=0)
    variance = minimize_objective(source, None, point, settings).terms[0]
    # Constant features can have a variance that is the rounding error of their mean.
    is_constant = np.sqrt(variance) <= max(1e-14 * np.abs(center).max(), 1e-150)
    return 1.0 if is_constant else _AUTO_RECONSTRUCTION_LOSS / variance
