"""The `RuleSolver` of GroupBlindOptimizer: one rule that keeps the true groups within a bound."""

from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._constraints.feasibility import describe_fallback, keeps_model
from evenhand._constraints.formatting import format_bound
from evenhand._constraints.problem import MAX_BALANCED_ACCURACY, Problem
from evenhand._constraints.solver import CandidateRule, OptimizationResult
from evenhand._constraints.uncertainty import compute_rate_resolution
from evenhand._data.categorical import CategoryCodes
from evenhand._formatting import format_values
from evenhand._statistics.confusion import (
    NEGATIVE,
    POSITIVE,
    compute_overall_selection_rate,
    compute_rate,
    get_cell_weights,
    get_labeled_weights,
)
from evenhand._typing import Counts, FloatArray, IndexArray
from evenhand.postprocessing._group_blind.membership_model import (
    MembershipFeatures,
    encode_constraint_terms,
)
from evenhand.postprocessing._group_blind.membership_training import (
    Disparities,
    GroupModelConfig,
    MembershipTrainer,
)
from evenhand.postprocessing._group_blind.rule import GroupBlindRule, compute_margins
from evenhand.postprocessing._parity_solver import ParitySolver
from evenhand.postprocessing._thresholds.baseline import (
    count_baseline,
    fit_baseline,
    fit_common_threshold,
)
from evenhand.postprocessing._validation_set import ValidationSet

_MAX_GROUP_COUNT = 100
_FEASIBILITY_TOLERANCE = 1e-10
#: The holdout set meets the budget only approximately, since all rows then meet it exactly.
_HOLDOUT_BUDGET_MARGIN = 0.002
_MIN_GAIN_DIFFERENCE = 1e-2


class _MultiplierSearch(NamedTuple):
    """The search for multipliers on one set of rows."""

    rows: ValidationSet
    features: MembershipFeatures
    #: The constraint term in which each row counts.
    term_codes: CategoryCodes
    gains: FloatArray

    def take(self, indices: IndexArray) -> _MultiplierSearch:
        features = {name: values[indices] for name, values in self.features._asdict().items()}
        return self._replace(
            rows=self.rows.take(indices),
            features=MembershipFeatures(**features),
            term_codes=self.term_codes.take_rows(indices),
        )

    def count_decisions(self, multipliers: FloatArray) -> Counts:
        margins = compute_margins(self.features, self.gains, multipliers)
        return self.rows.count_decisions(margins > 0)

    def solve(self, problem: Problem, initial: FloatArray) -> CandidateRule[FloatArray]:
        """Return `initial` if it is feasible, and otherwise the least costly change to it."""
        multipliers = initial + core.solve_group_blind(
            compute_margins(self.features, self.gains, initial),
            self.features.terms,
            self.term_codes,
            self.rows.dataset.weights,
            problem,
        )
        return CandidateRule(parameters=multipliers, counts=self.count_decisions(multipliers))


class GroupBlindSolver(ParitySolver[FloatArray]):
    """Fits the membership model once, and searches for the multipliers of its terms."""

    is_stepwise = True

    def __init__(
        self,
        validation_set: ValidationSet,
        problem: Problem,
        constraint_name: str,
        config: GroupModelConfig,
    ) -> None:
        groups = validation_set.pipeline.groups
        rates = problem.comparison.rates
        if not 2 <= len(groups) <= _MAX_GROUP_COUNT:
            raise ValueError(
                f"sensitive_features must have from 2 to {_MAX_GROUP_COUNT} groups; got "
                f"{len(groups):,}: {format_values(groups)}."
            )
        _check_defined(validation_set, problem, constraint_name)
        trained = MembershipTrainer(validation_set, rates, config).fit(
            _measure_disparities(validation_set, problem),
            lambda rows: _check_defined(rows, problem, constraint_name),
        )
        validation_set = trained.validation_set
        row_fraction = validation_set.compute_row_fraction(problem)
        # A search that fails is slow, so the budget is not refined below one row.
        budget_precision = max(row_fraction, _FEASIBILITY_TOLERANCE)
        super().__init__(validation_set.pipeline, row_fraction, budget_precision)
        self._membership_model = trained.membership_model
        self._full_search = _MultiplierSearch(
            rows=validation_set,
            features=trained.features,
            term_codes=encode_constraint_terms(
                validation_set.dataset, validation_set.positive_label, rates
            ),
            gains=_compute_gains(problem, validation_set.count_all_rejected()),
        )
        self._holdout_search = None
        if trained.holdout_rows is not None:
            self._holdout_search = self._full_search.take(trained.holdout_rows)
        self.baseline = fit_baseline(validation_set, problem)

    def find_optimal(self, problem: Problem) -> CandidateRule[FloatArray] | None:
        candidate = self._search_multipliers(problem)
        if _is_feasible(problem, candidate.counts):
            return candidate
        if problem.budget.low > 0:
            return None
        reject_all = np.r_[np.zeros(self._full_search.term_codes.category_count), np.inf]
        counts = self._full_search.rows.count_all_rejected()
        return CandidateRule(parameters=reject_all, counts=counts)

    def count_at_parity(self, problem: Problem) -> Counts:
        """One rule cannot make the rates exactly equal, so the bound is twice their resolution."""
        search = self._holdout_search or self._full_search
        baseline_counts = count_baseline(search.rows, problem, self.baseline.mixtures)
        tol = min(2 * compute_rate_resolution(problem, baseline_counts), 1)
        return search.count_decisions(self._search_multipliers(problem.replace_tol(tol)).parameters)

    def count_for_certificate(self, candidate: CandidateRule[FloatArray]) -> Counts:
        if self._holdout_search is None:
            return candidate.counts
        return self._holdout_search.count_decisions(candidate.parameters)

    def build_result(
        self, problem: Problem, candidate: CandidateRule[FloatArray], failure: str
    ) -> OptimizationResult[GroupBlindRule]:
        warnings = self._detect_constant_predictions(problem, candidate.counts)
        if warnings and not failure and compute_overall_selection_rate(candidate.counts) in (0, 1):
            warnings = ()
            failure = (
                "No useful rule was found that keeps the groups within "
                f"tol={format_bound(problem.tol)}. The closest gives all samples the same "
                "decision. The features predict the groups with an AUC of "
                f"{self._membership_model.auc:.2f}. Increase tol, or use ThresholdOptimizer or a "
                "better model."
            )
        rule = GroupBlindRule(
            membership_model=self._membership_model,
            gains=self._full_search.gains,
            multipliers=candidate.parameters,
            problem=problem,
            status="infeasible" if failure else "adjusted",
            counts=candidate.counts,
            baseline_counts=self.baseline.counts,
            holdout_counts=self.count_for_certificate(candidate) if self._holdout_search else None,
        )
        if keeps_model(problem, failure):
            model_counts = self._full_search.rows.count_model_decisions()
            rule = rule._replace(multipliers=None, counts=model_counts, holdout_counts=None)
            warnings = ()
        return OptimizationResult(
            rule=rule, failure=failure, fallback=describe_fallback(problem), warnings=warnings
        )

    def _search_multipliers(self, problem: Problem) -> CandidateRule[FloatArray]:
        """Solve on the holdout set, and correct the result until it is feasible on all rows."""
        zeros = np.zeros(self._full_search.term_codes.category_count + 1)
        if self._holdout_search is None:
            return self._full_search.solve(problem, zeros)
        relaxed = problem.widen_budget(_HOLDOUT_BUDGET_MARGIN)
        initial = self._holdout_search.solve(relaxed, zeros).parameters
        candidate = self._full_search.solve(problem, initial)
        counts = candidate.counts
        if _is_feasible(problem, counts) and 0 < compute_overall_selection_rate(counts) < 1:
            return candidate
        # Fewer rows allow fewer distinct rates, and can leave only a constant rule.
        return self._full_search.solve(problem, zeros)


def _check_defined(rows: ValidationSet, problem: Problem, constraint_name: str) -> None:
    # Calibration requires both classes, whatever the objective.
    problem._replace(objective=MAX_BALANCED_ACCURACY).check_defined(
        rows.count_all_rejected(),
        rows.pipeline.groups,
        constraint_name,
        rows.pipeline.model.classes.pos_label,
    )


def _compute_gains(problem: Problem, rejected_counts: Counts) -> FloatArray:
    """Return the gain in utility from selecting a row of each label.

    The gains are scaled to differ by 1, as for accuracy, since the search's steps assume that.
    """
    gains = np.zeros(2)
    labeled_weight = get_labeled_weights(rejected_counts)[..., NEGATIVE].sum()
    rejected_utility = problem.compute_utility(rejected_counts)
    for label in (NEGATIVE, POSITIVE):
        # Reversing the decision axis selects every row with this label.
        selected_counts = rejected_counts.copy()
        selected_counts[:, label] = rejected_counts[:, label, ::-1]
        label_weight = get_cell_weights(rejected_counts, label=label, decision=NEGATIVE).sum()
        fraction = label_weight / labeled_weight
        gains[label] = (problem.compute_utility(selected_counts) - rejected_utility) / fraction
    if abs(gains[POSITIVE] - gains[NEGATIVE]) < _MIN_GAIN_DIFFERENCE:  # Break ties by accuracy.
        gains += [-_MIN_GAIN_DIFFERENCE, _MIN_GAIN_DIFFERENCE]
    return gains / abs(gains[POSITIVE] - gains[NEGATIVE])


def _measure_disparities(validation_set: ValidationSet, problem: Problem) -> Disparities:
    """Return the unconstrained distance of each group's rates from those of the other groups."""
    counts = count_baseline(validation_set, problem, fit_common_threshold(validation_set, problem))
    total = counts.sum(axis=0)
    values = []
    standard_errors = []
    for name in problem.comparison.rates:
        rates = compute_rate(name, counts)
        scale = (rates.max() or 1) if problem.comparison.is_ratio else 1
        values.append(np.abs(rates - compute_rate(name, total - counts)) / scale)
        overall_rate = compute_rate(name, total).clip(0, 1)
        row_counts = core.compute_effective_sample_size(name, counts)
        standard_errors.append(np.sqrt(overall_rate * (1 - overall_rate) / row_counts) / scale)
    return Disparities(
        values=np.nan_to_num(np.concatenate(values)),
        standard_errors=np.concatenate(standard_errors),
    )


def _is_feasible(problem: Problem, counts: Counts) -> bool:
    budget = problem.widen_budget(_FEASIBILITY_TOLERANCE).budget
    meets_budget = budget.low <= compute_overall_selection_rate(counts) <= budget.high
    return meets_budget and problem.compute_min_tol(counts) <= problem.tol + _FEASIBILITY_TOLERANCE
