"""ThresholdOptimizer with a cost matrix or a budget."""

import numpy as np
import oracles
import pytest
from evenhand.exceptions import (
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
)
from evenhand.postprocessing import ThresholdOptimizer
from expected_warnings import ignore_warnings
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CONSTRAINED_RATES, meets_constraint, solve_mixture_program
from strategies import ScoredRows, random_generators, scored_rows

pytestmark = ignore_warnings(MissingValueWarning, ConstantPredictionWarning)
MORE_EXAMPLES = settings(max_examples=max(300, settings().max_examples))
SINGLE_RATE_CONSTRAINTS = sorted(CONSTRAINED_RATES.keys() - {"equalized_odds"})
fractions = st.sampled_from([0, 0.1, 0.25, 0.3, 0.5, 0.6, 0.8, 1])
budgets = st.tuples(fractions, fractions).map(sorted)
costs = st.tuples(*[st.integers(-3, 5)] * 4).map(lambda entries: [entries[:2], entries[2:]])
objectives = costs | st.sampled_from(["accuracy_score", "balanced_accuracy_score"])
tolerances = st.sampled_from([0, 0.03, 0.2, 0.5, 1])


def fit_optimizer(rows, objective, **options):
    """Return the fitted optimizer and each row's selection probability."""
    objective_options = (
        {"objective": objective}
        if isinstance(objective, str)
        else {"objective": "cost", "cost": objective}
    )
    fitted = rows.fit(ThresholdOptimizer(**objective_options, **options))
    return fitted, fitted.predict_proba(rows.scores, sensitive_features=rows.groups)[:, 1]


def compute_budget_violation(budget, rows, decisions):
    selected_fraction = np.average(decisions, weights=rows.row_weights)
    return round(max(budget[0] - selected_fraction, selected_fraction - budget[1], 0), 9)


def make_continuous_rows(random, row_count, group_count):
    groups = (group_count * random.random(row_count) ** 1.3).astype(int)
    scores = 1 / (1 + np.exp(groups / (group_count - 1) - 1.5 * random.normal(size=row_count)))
    return ScoredRows(
        scores=scores, y=1.0 * (random.random(row_count) < scores), groups=groups, weights=None
    )


@MORE_EXAMPLES
@given(
    scored_rows(),
    st.sampled_from([*CONSTRAINED_RATES, *["equalized_odds"] * 4]),
    objectives,
    tolerances,
    budgets,
    st.booleans(),
)
def test_randomized_rules_equal_a_linear_program(rows, constraint, objective, tol, budget, flip):
    fitted, probabilities = fit_optimizer(
        rows, objective, constraints=constraint, tol=tol, budget=budget, flip=flip
    )
    assert fitted.status_ == "adjusted"
    assert meets_constraint(constraint, tol, rows, probabilities)
    assert compute_budget_violation(budget, rows, probabilities) == 0
    expected = solve_mixture_program(rows, constraint, objective, tol, flip, budget)
    assert oracles.compute_objective(
        objective, rows.y, probabilities, rows.row_weights
    ) == pytest.approx(expected, abs=1e-7)
    rates = oracles.compute_group_rates(
        "selection_rate", rows.y, probabilities, rows.groups, rows.row_weights
    )
    assert_allclose(fitted.rules_["selection_rate"], rates, atol=1e-9)


@MORE_EXAMPLES
@ignore_warnings(InfeasibleConstraintWarning)
@given(
    scored_rows(groups=st.just(2), extra=st.integers(0, 16))
    | scored_rows(groups=st.just(3), extra=st.integers(0, 6)),
    st.sampled_from(SINGLE_RATE_CONSTRAINTS),
    objectives,
    tolerances,
    budgets,
    st.booleans(),
)
def test_single_thresholds_equal_brute_force(rows, constraint, objective, tol, budget, flip):
    options = {"constraints": constraint, "tol": tol, "budget": budget, "flip": flip}
    fitted, probabilities = fit_optimizer(rows, objective, randomized=False, **options)
    min_violation, loss = min(
        (
            compute_budget_violation(budget, rows, decisions),
            -oracles.compute_objective(objective, rows.y, decisions, rows.row_weights),
        )
        for decisions in oracles.enumerate_threshold_combinations(rows.scores, rows.groups, flip)
        if meets_constraint(constraint, tol, rows, decisions)
    )
    row_fraction = rows.row_weights.max() / rows.row_weights.sum()
    assert fitted.status_ == ("adjusted" if min_violation < row_fraction - 1e-8 else "infeasible")
    assert set(probabilities) <= {0, 1}
    assert meets_constraint(constraint, tol, rows, probabilities)
    assert compute_budget_violation(budget, rows, probabilities) == min_violation
    assert oracles.compute_objective(
        objective, rows.y, probabilities, rows.row_weights
    ) == pytest.approx(-loss, abs=1e-7)


@given(random_generators, st.sampled_from([0.002, 0.05]), st.sampled_from([(0, 0.2), (0.6, 0.601)]))
@example(np.random.default_rng(926), 0.05, (0.6, 0.601))  # The optimum's gap equals tol.
def test_budget_search_equals_brute_force_for_two_large_groups(random, tol, budget):
    rows = make_continuous_rows(random, 1500, 2)
    _, probabilities = fit_optimizer(
        rows, "accuracy_score", randomized=False, tol=tol, budget=budget
    )
    selected_counts = []
    selection_rates = []
    correct_counts = []
    for mask in (rows.groups == 0, rows.groups == 1):
        decisions = np.array(oracles.enumerate_threshold_decisions(rows.scores[mask], False))
        selected_counts.append(decisions.sum(axis=1))
        selection_rates.append(decisions.mean(axis=1))
        correct_counts.append((decisions == rows.y[mask]).sum(axis=1))
    selected_fraction = np.add.outer(*selected_counts) / 1500
    is_feasible = (
        (np.abs(np.subtract.outer(*selection_rates)) <= tol + 1e-12)
        & (budget[0] <= selected_fraction)
        & (selected_fraction <= budget[1])
    )
    assert np.sum(probabilities == rows.y) == np.add.outer(*correct_counts)[is_feasible].max()


@pytest.mark.parametrize("budget", [(0, 0.2), (0.3, 0.3), (0.6, 0.7)])
@pytest.mark.parametrize("seed", range(3))
def test_budget_search_equals_brute_force_for_three_large_groups(budget, seed):
    rows = make_continuous_rows(np.random.default_rng(seed), 1000, 3)
    candidates = []
    for group in range(3):
        mask = rows.groups == group
        decisions = np.array(oracles.enumerate_threshold_decisions(rows.scores[mask], False))
        candidates.append(
            np.c_[decisions.mean(1), decisions.sum(1), (decisions == rows.y[mask]).sum(1)]
        )
    max_correct_count = 0
    for first in candidates[0]:
        second, third = (
            group_candidates[np.abs(group_candidates[:, 0] - first[0]) <= 0.05]
            for group_candidates in candidates[1:]
        )
        _, selected_counts, correct_counts = (first + second[:, None] + third).T
        is_feasible = np.abs(second[:, 0] - third[:, :1]) <= 0.05
        is_feasible &= (budget[0] <= selected_counts / 1000) & (selected_counts / 1000 <= budget[1])
        max_correct_count = max(max_correct_count, correct_counts[is_feasible].max(initial=0))
    _, probabilities = fit_optimizer(
        rows, "accuracy_score", randomized=False, tol=0.05, budget=budget
    )
    assert np.sum(probabilities == rows.y) == max_correct_count


@pytest.mark.parametrize("constraint", ["demographic_parity", "true_positive_rate_parity"])
@pytest.mark.parametrize("budget", [(0, 0.2), (0.3, 0.3), (0.6, 0.7)])
def test_single_thresholds_approach_the_randomized_optimum_for_five_groups(constraint, budget):
    rows = make_continuous_rows(np.random.default_rng(0), 100_000, 5)
    options = {"constraints": constraint, "tol": 0.05, "budget": budget}
    deterministic, randomized = (
        fit_optimizer(rows, "accuracy_score", randomized=is_randomized, **options)[1]
        for is_randomized in (False, True)
    )
    assert meets_constraint(constraint, 0.05, rows, deterministic)
    assert compute_budget_violation(budget, rows, deterministic) == 0
    accuracy = [
        oracles.compute_objective("accuracy_score", rows.y, values, rows.row_weights)
        for values in (deterministic, randomized)
    ]
    assert accuracy[1] - 0.001 <= accuracy[0] <= accuracy[1] + 1e-9


@pytest.mark.parametrize("options", [{}, {"randomized": False, "tol": 0}])
@pytest.mark.parametrize(
    ("labels", "cost"), [((0, 1), [[0, 1], [5, 0]]), (("no", "fine"), [[0, 5], [1, 0]])]
)
def test_false_negative_cost_lowers_the_threshold(options, labels, cost):
    scores = [0.9, 0.6, 0.5, 0.4, 0.1] * 2
    groups = [0] * 5 + [1] * 5
    fitted = ThresholdOptimizer(objective="cost", cost=cost, pos_label=labels[1], **options)
    fitted.fit(scores, np.take(labels, [1, 0, 0, 1, 0] * 2), sensitive_features=groups)
    expected = np.take(labels, [1, 1, 1, 1, 0] * 2)
    assert_array_equal(fitted.predict(scores, sensitive_features=groups), expected)
    assert fitted.plot().get_ylabel() == "Mean cost"


def test_fit_is_invariant_to_the_scale_of_cost():
    rows = make_continuous_rows(np.random.default_rng(0), 2000, 3)
    cost = np.array([[0, 1], [0, -0.4]])
    for options in ({"budget": 0.1}, {"randomized": False}):
        small, large = (
            fit_optimizer(rows, cost * scale, tol=0.02, **options)[1] for scale in (1e-9, 1e9)
        )
        assert_allclose(small, large, atol=1e-9)


def test_fit_follows_on_infeasible_if_ties_make_the_budget_infeasible():
    rows = ScoredRows(
        scores=np.array([0.9, 0.9, 0.1, 0.1] * 2),
        y=np.array([1, 1, 0, 0] * 2),
        groups=np.repeat([0, 1], 4),
        weights=None,
    )
    options = {"randomized": False, "tol": 0.1, "budget": (0.7, 0.85)}
    with pytest.warns(
        InfeasibleConstraintWarning, match=r"from 0.7 to 0.85.*closest selects 1\. .*applied"
    ):
        assert fit_optimizer(rows, "accuracy_score", **options)[1].all()
    with pytest.warns(InfeasibleConstraintWarning, match="decisions are unchanged"):
        assert_array_equal(
            fit_optimizer(rows, "accuracy_score", on_infeasible="keep", **options)[1], rows.y
        )
    with pytest.raises(ValueError, match="budget"):
        fit_optimizer(rows, "accuracy_score", on_infeasible="raise", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "cost"}, "must be set together"),
        ({"cost": [[0, 1], [1, 0]]}, "must be set together"),
        *(
            ({"objective": "cost", "cost": cost}, "cost must be a 2 x 2 matrix of finite")
            for cost in (5, [0, 1], [[0, 1], [1]], [[0, np.inf], [1, 0]], [[0, np.nan], [1, 0]])
        ),
        *(
            ({"budget": budget}, r"budget must be .*\[0, 1\]")
            for budget in (-0.1, 30, np.nan, "0.3", True, (0.5, 0.2), (0, 1.1), (0.1, 0.2, 0.3))
        ),
    ],
)
def test_fit_raises_for_invalid_cost_or_budget(options, message):
    with pytest.raises(ValueError, match=message):
        ThresholdOptimizer(**options).fit([0.1, 0.9], [0, 1], sensitive_features=[0, 1])
