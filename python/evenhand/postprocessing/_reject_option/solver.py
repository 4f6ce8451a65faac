"""The `RuleSolver` of FairnessThresholder."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._constraints.feasibility import describe_fallback, keeps_model
from evenhand._constraints.formatting import format_bound, format_compared
from evenhand._constraints.problem import NONREFERENCE, REFERENCE, Problem
from evenhand._constraints.solver import (
    CandidateRule,
    CertificationFailure,
    OptimizationResult,
    PendingWarning,
)
from evenhand._constraints.uncertainty import is_certified
from evenhand._data.categorical import CategoryCodes
from evenhand._data.weights import apply_weight_type
from evenhand._formatting import format_values
from evenhand._statistics.confusion import (
    BIAS_METRICS,
    RATE_REQUIREMENTS,
    compute_group_weights,
    compute_rate,
    get_labeled_weights,
)
from evenhand._typing import Array, Counts
from evenhand._validation import compute_z_score
from evenhand.exceptions import AlreadyFairWarning, PooledGroupsWarning
from evenhand.postprocessing._reject_option.loss import AdjustmentLoss
from evenhand.postprocessing._reject_option.rule import (
    NO_ADJUSTMENT,
    SIDE_NAMES,
    Adjustment,
    AdjustmentCurve,
    EvaluatedAdjustment,
    RejectOptionRule,
)
from evenhand.postprocessing._reject_option.sides import assign_sides
from evenhand.postprocessing._validation_set import ValidationSet

_DEFAULT_LOSS_EVALUATION_COUNT = 100
_DEFAULT_INTERVAL_CONFIDENCE = 0.95
#: Half of the curve's 1,000 points, less the chosen one.
_MAX_CUSTOM_LOSS_POINT_COUNT = 499
_RATE_TOLERANCE = 1e-12


class RejectOptionSearchOptions(NamedTuple):
    metric: str
    reference_groups: object
    favor: str
    #: If set, this threshold is applied without a search.
    fixed_threshold: float | None
    max_thresholds: int | None
    #: Takes each row's side. None unless `loss_function` is a function.
    create_custom_loss: Callable[[CategoryCodes], AdjustmentLoss] | None


class AdjustmentSearchResult(NamedTuple):
    #: The unadjusted model, if `is_already_fair`.
    best: EvaluatedAdjustment
    is_already_fair: bool
    curve: AdjustmentCurve
    #: Adjustments within the bound, on which to evaluate a custom loss.
    feasible: list[EvaluatedAdjustment]


type _Candidate = CandidateRule[AdjustmentSearchResult]


class RejectOptionSolver:
    is_stepwise = False

    def __init__(
        self, validation_set: ValidationSet, problem: Problem, options: RejectOptionSearchOptions
    ) -> None:
        model = validation_set.pipeline.model
        self.can_tighten = options.fixed_threshold is None
        self._validation_set = validation_set
        self._options = options
        self._metric_title = BIAS_METRICS[options.metric].title
        self._pos_label = model.classes.pos_label
        self._sides = assign_sides(validation_set, options.reference_groups)
        self._side_codes = validation_set.dataset.groups.codes.remap_codes(self._sides, 2)
        self._search = core.RejectOptionSearch(
            validation_set.create_scored_rows(self._side_codes), model.boundary
        )
        self._has_labels = validation_set.dataset.label_dtype is not None
        self._custom_loss = None
        if options.create_custom_loss and self._has_labels:
            self._custom_loss = options.create_custom_loss(self._side_codes)
        unadjusted_counts = self._search.compute_counts(problem, NO_ADJUSTMENT)
        if self._has_labels and not get_labeled_weights(unadjusted_counts).any():
            raise ValueError("The loss is undefined: no row of y has a label.")
        self._favored_sides = _choose_favored_sides(options, unadjusted_counts)

    def find_closest(self, problem: Problem) -> tuple[_Candidate, str]:
        candidate = self._run_search(problem)
        is_search = self._options.fixed_threshold is None
        if (
            is_search
            or (self._has_labels and not problem.comparison.is_ratio)
            or problem.confidence
        ):
            self._check_defined(problem, candidate)
        best = candidate.parameters.best
        if is_search and best.constraint_violation > 0:
            return candidate, (
                f"No threshold brings the {self._metric_title} into {_format_range(problem)}. "
                f"The closest value is {_format_metric(problem, best.metric)}. "
                f"(The favourable outcome is {self._pos_label!r}.)"
            )
        return candidate, ""

    def find_tightened(self, problem: Problem) -> _Candidate:
        return self._run_search(problem)

    def count_at_parity(self, problem: Problem) -> Counts:
        return self._run_search(problem).counts

    def count_for_certificate(self, candidate: _Candidate) -> Counts:
        return candidate.counts

    def describe_uncertified(
        self, problem: Problem, closest: _Candidate, failure: CertificationFailure
    ) -> str:
        subject = "No threshold" if self.can_tighten else "No threshold tried"
        return (
            f"{subject} is certain to keep the {self._metric_title} in {_format_range(problem)}. "
            f"{failure.cause} The closest value is "
            f"{_format_metric(problem, closest.parameters.best.metric)}, and {failure.risk}. "
            f"(The favourable outcome is {self._pos_label!r}.)"
        )

    def build_result(
        self, problem: Problem, candidate: _Candidate, failure: str
    ) -> OptimizationResult[RejectOptionRule]:
        result = candidate.parameters
        is_applied = not (result.is_already_fair or keeps_model(problem, failure))
        if self._custom_loss or not self._has_labels:
            result = _discard_losses(result)
        if is_applied and self._custom_loss:
            result = self._minimize_custom_loss(self._custom_loss, problem, result, failure)
        best = result.best

        adjustment = best.adjustment if is_applied else NO_ADJUSTMENT
        counts = self._search.compute_counts(problem, adjustment)
        group_table = self._tabulate_groups(problem, adjustment, counts)
        # With an ambiguous weight type, the value is still valid, and the interval is discarded.
        estimate = problem.compare_sides(
            apply_weight_type(counts, problem.weight_type or "sampling", "interval"),
            compute_z_score(problem.confidence or _DEFAULT_INTERVAL_CONFIDENCE),
        )
        is_defined = math.isfinite(estimate.value.item())
        interval = (estimate.low.item(), estimate.high.item())
        feasible_status = "already_fair" if result.is_already_fair else "adjusted"
        rule = RejectOptionRule(
            adjustment=adjustment if is_applied else None,
            sides=self._sides,
            problem=problem,
            metric=self._options.metric,
            status="infeasible" if failure else feasible_status,
            metric_value=best.metric if is_applied and is_defined else None,
            loss=best.loss if is_applied and not math.isnan(best.loss) else None,
            interval=interval if is_defined and problem.weight_type else None,
            counts=counts,
            curve=result.curve.prepend_points([best]) if is_applied else result.curve,
            group_table=group_table,
        )
        pooling_message = self._describe_pooled_violations(rule) if is_defined else ""
        return self._attach_messages(rule, best, failure, pooling_message)

    def _run_search(self, problem: Problem) -> _Candidate:
        fixed_threshold = self._options.fixed_threshold
        grid_size = self._options.max_thresholds
        feasible_count = 0
        if self._custom_loss and fixed_threshold is None:
            feasible_count = grid_size or _DEFAULT_LOSS_EVALUATION_COUNT
        fields = self._search.search_thresholds(
            problem, fixed_threshold, grid_size, self._favored_sides, feasible_count
        )
        unadjusted = EvaluatedAdjustment(**fields["unadjusted"])
        is_already_fair = fixed_threshold is None and unadjusted.constraint_violation == 0
        result = AdjustmentSearchResult(
            best=unadjusted if is_already_fair else EvaluatedAdjustment(**fields["best"]),
            is_already_fair=is_already_fair,
            curve=AdjustmentCurve(**fields["curve"]),
            feasible=[EvaluatedAdjustment(**point) for point in fields["feasible"]],
        )
        counts = self._search.compute_counts(problem, result.best.adjustment)
        return CandidateRule(parameters=result, counts=counts)

    def _check_defined(self, problem: Problem, candidate: _Candidate) -> None:
        if math.isfinite(candidate.parameters.best.metric):
            return
        reasons = [
            f"the {SIDE_NAMES[side]} side has no {RATE_REQUIREMENTS.get(name, 'rows')}"
            for name in reversed(problem.comparison.rates)
            for side in np.flatnonzero(np.isnan(compute_rate(name, candidate.counts)))
        ]
        reason = " and ".join(reasons) or "the reference side never gets a positive decision"
        raise ValueError(
            f"The {self._metric_title} is undefined at every threshold tried: {reason} "
            f"(pos_label is {self._pos_label!r})."
        )

    def _minimize_custom_loss(
        self, loss: AdjustmentLoss, problem: Problem, result: AdjustmentSearchResult, failure: str
    ) -> AdjustmentSearchResult:
        """Return `result` with the feasible, certified adjustment of minimum `loss` as its best."""
        points = [] if failure else result.feasible
        if problem.confidence:
            points = [
                point
                for point in points
                if is_certified(problem, self._search.compute_counts(problem, point.adjustment))
            ]
        points = [point._replace(loss=loss(point.adjustment)) for point in points or [result.best]]
        # Half of the curve's points are replaced with those whose loss is known.
        curve_points = points[:: len(points) // _MAX_CUSTOM_LOSS_POINT_COUNT + 1]
        return result._replace(
            best=min(points, key=lambda point: point.loss),
            curve=result.curve.prepend_points(curve_points, step=2),
        )

    def _tabulate_groups(
        self, problem: Problem, adjustment: Adjustment, side_counts: Counts
    ) -> dict[str, Array]:
        if len(self._sides) == 2:
            counts = side_counts[self._sides]
        else:
            validation_set = self._validation_set
            decisions = adjustment.compute_decisions(
                validation_set.scores, self._side_codes, validation_set.pipeline.model.boundary
            )
            counts = validation_set.count_decisions(decisions)
        reference = side_counts[REFERENCE]
        return {
            "reference": np.array(self._sides, bool),
            "count": compute_group_weights(counts),
            "selection_rate": compute_rate("selection_rate", counts),
            self._options.metric: problem.comparison.compare_to_reference(counts, reference).value,
            "in_range": core.compute_constraint_violations(problem, counts, reference) == 0,
        }

    def _describe_pooled_violations(self, rule: RejectOptionRule) -> str:
        """Return a message on the pooled groups that violate the bound by themselves, or ""."""
        # The bound on a side of one group already covers that group.
        is_pooled = np.bincount(rule.sides)[rule.sides] > 1
        codes = np.flatnonzero(is_pooled & ~rule.group_table["in_range"])
        if not codes.size:
            return ""
        values = rule.group_table[rule.metric]
        bound = rule.problem.bound
        violations = np.maximum(bound.low - values, values - bound.high)[codes]
        groups = self._validation_set.pipeline.groups
        group_values = [
            (groups[code], float(_format_metric(rule.problem, values[code])))
            for code in codes[np.argsort(-violations, kind="stable")]
        ]
        return (
            f"Pooling hides groups whose own {self._metric_title} for {self._pos_label!r} is out "
            f"of range or undefined: {format_values(group_values)}. See groups_. "
            "ThresholdOptimizer gives each group its own threshold."
        )

    def _attach_messages(
        self, rule: RejectOptionRule, best: EvaluatedAdjustment, failure: str, pooling_message: str
    ) -> OptimizationResult[RejectOptionRule]:
        # If the caller chose the sides, a violation by a pooled group is only a warning.
        has_default_sides = self._options.reference_groups is None
        if pooling_message and not failure and best.constraint_violation == 0 and has_default_sides:
            return OptimizationResult(
                rule=rule._replace(status="pooled_only"),
                failure=pooling_message,
                failure_category=PooledGroupsWarning,
            )
        warnings = []
        if rule.status == "already_fair":
            message = (
                "The model is already fair, so its decisions are unchanged: for "
                f"{self._pos_label!r}, its {self._metric_title} is "
                f"{_format_metric(rule.problem, best.metric)}."
            )
            warnings.append(PendingWarning(message=message, category=AlreadyFairWarning))
        if pooling_message:
            warnings.append(PendingWarning(message=pooling_message, category=PooledGroupsWarning))
        return OptimizationResult(
            rule=rule,
            failure=failure,
            fallback=describe_fallback(rule.problem),
            warnings=tuple(warnings),
        )


def _choose_favored_sides(
    options: RejectOptionSearchOptions, unadjusted_counts: Counts
) -> list[int]:
    if options.favor != "auto":
        return [SIDE_NAMES.index(options.favor)]
    if options.fixed_threshold is None:
        return [NONREFERENCE, REFERENCE]
    # A fixed threshold favours the side with the lower selection rate.
    rates = compute_rate("selection_rate", unadjusted_counts)
    is_reference_lower = rates[REFERENCE] < rates[NONREFERENCE] - _RATE_TOLERANCE
    return [REFERENCE if is_reference_lower else NONREFERENCE]


def _discard_losses(result: AdjustmentSearchResult) -> AdjustmentSearchResult:
    """Replace the core's losses, which are mean costs, with NaN."""
    curve = result.curve._replace(loss=np.full(len(result.curve.loss), np.nan))
    return result._replace(best=result.best._replace(loss=math.nan), curve=curve)


def _format_range(problem: Problem) -> str:
    return f"[{format_bound(problem.bound.low)}, {format_bound(problem.bound.high)}]"


def _format_metric(problem: Problem, value: float) -> str:
    return format_compared(value, problem.bound.low, problem.bound.high)
