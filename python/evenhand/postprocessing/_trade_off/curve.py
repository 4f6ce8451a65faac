"""trade_off_curve."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from evenhand._base import set_public_module
from evenhand._constraints.feasibility import solve_with_fallback
from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import OptimizationResult, PendingWarning, RuleSolver
from evenhand._data.inputs import Inputs
from evenhand._formatting import format_values
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._plotting import Axes
from evenhand._serialization.mixins import VersionedPickleMixin
from evenhand._serialization.schema import State, dump_record, load_record
from evenhand._statistics.confusion import compute_overall_selection_rate
from evenhand._typing import Counts, TableLike
from evenhand._validation import check_real
from evenhand.exceptions import ConstantPredictionWarning
from evenhand.postprocessing._parity_optimizer import (
    ParityOptimizer,
    ParityRule,
    ParityState,
    PreparedSolver,
)
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._trade_off.evaluation import (
    count_on_test_set,
    tabulate_metrics,
    warn_about_undefined_gaps,
)
from evenhand.postprocessing._trade_off.plot import CurvePoints, plot_trade_off_curve

_DEFAULT_POINT_COUNT = 21


@set_public_module("evenhand.postprocessing")
def trade_off_curve(
    post_processor: ParityOptimizer[Any],
    X: TableLike,
    y: TableLike,
    *,
    sensitive_features: TableLike = None,
    sample_weight: TableLike = None,
    tols: Iterable[float] | None = None,
    **params: TableLike,
) -> TradeOffCurve:
    """Compute the objective as a function of `tol`, by fitting a post-processor at many values.

    The model is trained, and the rows are scored and sorted, only once. Each point equals a
    separate fit.

    Parameters
    ----------
    post_processor : ThresholdOptimizer or GroupBlindOptimizer
        Provides every parameter except `tol`. It is not changed.
    X, y, sensitive_features, sample_weight
        As in its ``fit``.
    tols : list of float, optional
        By default 21 values, evenly spaced from 0 to the gap of the unmitigated baseline.
    **params
        Passed to its ``fit``.

    Returns
    -------
    TradeOffCurve

    Examples
    --------
    >>> from evenhand.postprocessing import ThresholdOptimizer, trade_off_curve
    >>> scores = [0.9, 0.8, 0.6, 0.2, 0.7, 0.4, 0.2, 0.1]
    >>> y, sex = [1, 1, 1, 0, 1, 0, 0, 0], list("mmmmffff")
    >>> optimizer = ThresholdOptimizer(randomized=False)
    >>> curve = trade_off_curve(optimizer, scores, y, sensitive_features=sex, tols=[0, 0.25, 0.5])
    >>> curve.table[["tol", "gap", "accuracy"]]
        tol   gap  accuracy
    0  0.00  0.00     0.750
    1  0.25  0.25     0.875
    2  0.50  0.50     1.000
    >>> curve.estimator(0.5).predict([0.6, 0.4], sensitive_features=["m", "f"])
    array([1, 0])
    """
    if not isinstance(post_processor, ParityOptimizer):
        raise TypeError(
            "post_processor must have a tol, as ThresholdOptimizer and GroupBlindOptimizer do; got "
            f"a {type(post_processor).__name__}."
        )
    if tols is not None:
        if not isinstance(tols, Iterable) or not (tols := list(tols)):
            raise ValueError(f"tols must be a list of one tolerance or more; got {tols!r}.")
        tols = [check_real("Each of tols", tol, 0, 1) for tol in tols]
    unfitted = clone(post_processor).set_params(tol=0.0)
    inputs = Inputs(X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight)
    return TradeOffCurve(unfitted, unfitted._prepare_solver(inputs, params), tols)


@set_public_module("evenhand.postprocessing")
class TradeOffCurve(VersionedPickleMixin):
    """The result of `trade_off_curve`.

    Attributes
    ----------
    table : pandas.DataFrame
        For each ``tol``: the ``gap`` of the rule, its ``objective``, ``accuracy`` and
        ``selection_rate`` on the validation set, and its ``status``. For a randomized rule these
        are expected values. For "disparate_impact" the gap is 1 minus the ratio, as `tol` is. An
        undefined gap is NaN.
    unmitigated : pandas.Series
        The same metrics for the baseline: the model's own decisions, or under a budget or costs the
        best single threshold for all groups.

    Examples
    --------
    >>> from evenhand.postprocessing import ThresholdOptimizer, trade_off_curve
    >>> scores, y, sex = [0.9, 0.6, 0.7, 0.2], [1, 1, 1, 0], list("mmff")
    >>> curve = trade_off_curve(ThresholdOptimizer(), scores, y, sensitive_features=sex)
    >>> curve.unmitigated[["gap", "accuracy"]].tolist()
    [0.5, 1.0]
    """

    _saved_keys: ClassVar = {
        "_solver": "_solve",
        "_estimators": "_fitted",
        "_messages": "_remarks",
        "_test_metrics": "_held_out",
    }

    def __init__(
        self,
        unfitted: ParityOptimizer[ParityState],
        prepared: PreparedSolver,
        tols: list[float] | None,
    ) -> None:
        problem = prepared.problem
        baseline = prepared.baseline
        self._baseline = baseline.mixtures
        baseline_metrics = tabulate_metrics(problem, [baseline.counts])
        self.unmitigated = baseline_metrics.iloc[0].rename("unmitigated")
        if tols is None:
            max_tol = problem.compute_min_tol(baseline.counts)
            tols = np.unique(np.linspace(0, max_tol, _DEFAULT_POINT_COUNT)).tolist()
        results = [solve_with_fallback(prepared.solver, problem.replace_tol(tol)) for tol in tols]
        self._solver: RuleSolver[Any, ParityRule] | None = prepared.solver
        self._estimators = []
        for tol, result in zip(tols, results, strict=True):
            estimator = unfitted._copy_unfitted(tol=tol)
            estimator._fit = estimator._fit_type(pipeline=prepared.pipeline, rule=result.rule)
            self._estimators.append(estimator)
        # This and `_test_metrics` are stored, so they are plain tuples.
        self._messages = [
            (result.failure, result.fallback, tuple(warning.message for warning in result.warnings))
            for result in results
        ]
        self._test_metrics: tuple[pd.DataFrame, pd.Series] | None = None
        self.table = self._create_table([result.rule.counts for result in results])
        warn_about_undefined_gaps(problem, prepared.pipeline.groups, [baseline.counts])

    def __getstate__(self) -> State:
        # The solver holds the sorted rows, and is not stored.
        overrides = {self._saved_keys["_solver"]: None, "_baseline": dump_record(self._baseline)}
        return super().__getstate__() | overrides

    def _restore_state(self, state: State) -> None:
        baseline = load_record(ThresholdMixtures, state["_baseline"], "_baseline")
        super()._restore_state(state | {"_baseline": baseline})

    @property
    def _problem(self) -> Problem:
        return self._estimators[0]._fit.rule.problem

    @property
    def _pipeline(self) -> ScorePipeline:
        return self._estimators[0]._fit.pipeline

    def _create_table(self, counts_by_rule: list[Counts]) -> pd.DataFrame:
        table = tabulate_metrics(self._problem, counts_by_rule)
        table.insert(0, "tol", [estimator.tol for estimator in self._estimators])
        return table.assign(status=[estimator.status_ for estimator in self._estimators])

    def evaluate(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
    ) -> pd.DataFrame:
        """Return the same table for a test set. `plot` then shows it too.

        Parameters
        ----------
        X, y, sensitive_features, sample_weight
            As in ``fit``.

        Returns
        -------
        pandas.DataFrame
        """
        rules = [estimator._fit.rule for estimator in self._estimators]
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        ignore_unknown = self._estimators[0]._ignores_unknown_groups()
        baseline_counts, *rule_counts = count_on_test_set(
            self._pipeline, self._baseline, rules, inputs, ignore_unknown
        )
        # A rule that rejects all rows is common at tol=0, and its ratio is 0/0 on any data.
        selects_rows = [compute_overall_selection_rate(rule.counts) > 0 for rule in rules]
        checked_counts = [baseline_counts, *compress(rule_counts, selects_rows)]
        warn_about_undefined_gaps(self._problem, self._pipeline.groups, checked_counts)
        table = self._create_table(rule_counts)
        self._test_metrics = table, tabulate_metrics(self._problem, [baseline_counts]).iloc[0]
        return table.copy()

    def estimator(self, tol: float) -> ParityOptimizer[ParityState]:
        """Return the fitted post-processor for `tol`, and emit the warnings of its fit.

        Parameters
        ----------
        tol : float
            Any value in [0, 1]. A curve that was pickled has only those in its table.

        Returns
        -------
        ThresholdOptimizer or GroupBlindOptimizer
        """
        tol = check_real("tol", tol, 0, 1)
        tols = [estimator.tol for estimator in self._estimators]
        if tol in tols:
            result = self._restore_result(tols.index(tol))
        elif self._solver:
            result = solve_with_fallback(self._solver, self._problem.replace_tol(tol))
        else:
            raise ValueError(
                f"tol={tol} is unavailable: this curve was saved without its validation set, and "
                f"has only {format_values(tols)}."
            )
        estimator = clone(self._estimators[0]).set_params(tol=tol)
        return estimator._store_result(self._pipeline, result)

    def _restore_result(self, index: int) -> OptimizationResult[ParityRule]:
        failure, fallback, messages = self._messages[index]
        return OptimizationResult(
            rule=self._estimators[index]._fit.rule,
            failure=failure,
            fallback=fallback,
            warnings=tuple(
                PendingWarning(message=message, category=ConstantPredictionWarning)
                for message in messages
            ),
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the objective against the gap, with each point's `tol` and the baseline.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        validation_points = CurvePoints(table=self.table, unmitigated=self.unmitigated)
        test_points = None
        if self._test_metrics:
            table, unmitigated = self._test_metrics
            test_points = CurvePoints(table=table, unmitigated=unmitigated)
        pos_label = self._estimators[0].pos_label_
        return plot_trade_off_curve(self._problem, validation_points, test_points, pos_label, ax)

    def __repr__(self) -> str:
        return f"TradeOffCurve\n{self.table.round(4).to_string(index=False, max_rows=60)}"
