import itertools

import fairlearn.postprocessing
import numpy as np
import oracles
import pandas as pd
import pytest
from evenhand.exceptions import (
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
    UndefinedMetricWarning,
)
from evenhand.metrics import demographic_parity_difference
from evenhand.postprocessing import ThresholdOptimizer
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from identity_classifier import IdentityClassifier
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CONSTRAINED_RATES, meets_constraint, solve_mixture_program
from scipy.ndimage import maximum_filter1d
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from strategies import ScoredRows, random_generators, scored_rows

pytestmark = ignore_warnings(
    InfeasibleConstraintWarning,
    ConstantPredictionWarning,
    MissingValueWarning,
    UndefinedMetricWarning,
)
OBJECTIVES = [
    "accuracy_score",
    "balanced_accuracy_score",
    "selection_rate",
    "true_positive_rate",
    "true_negative_rate",
]
CONSTRAINT_OBJECTIVE_PAIRS = [
    (constraint, objective)
    for constraint in CONSTRAINED_RATES
    for objective in OBJECTIVES[: 2 if constraint == "equalized_odds" else 5]
]
SINGLE_RATE_PAIRS = [pair for pair in CONSTRAINT_OBJECTIVE_PAIRS if pair[0] != "equalized_odds"]


def predict_probabilities(fitted, rows):
    return fitted.predict_proba(rows.scores, sensitive_features=rows.groups)[:, 1]


@pytest.mark.parametrize(
    ("constraint", "objective"),
    [pair for pair in CONSTRAINT_OBJECTIVE_PAIRS if pair[0] != "disparate_impact"],
)
def test_fit_meets_each_constraint_and_reaches_fairlearns_objective(
    real_scores, constraint, objective
):
    scores, y, groups = real_scores
    rows = ScoredRows(scores=scores, y=y, groups=groups["two"], weights=None).select_rows(
        slice(1500)
    )
    for flip, tol in itertools.product(
        [False, True], [None] if constraint == "equalized_odds" else [None, 0.05]
    ):
        options = {"constraints": constraint, "objective": objective, "flip": flip, "tol": tol}
        actual = predict_probabilities(rows.fit(ThresholdOptimizer(**options)), rows)
        fairlearn_optimizer = fairlearn.postprocessing.ThresholdOptimizer(
            estimator=IdentityClassifier(), prefit=True, **options
        )
        fairlearn_optimizer.fit(rows.scores[:, None], rows.y, sensitive_features=rows.groups)
        reference = fairlearn_optimizer._pmf_predict(
            rows.scores[:, None], sensitive_features=rows.groups
        )[:, 1]
        assert meets_constraint(constraint, tol or 0, rows, actual)
        assert (
            oracles.compute_objective(objective, y[:1500], actual, rows.row_weights)
            >= oracles.compute_objective(objective, y[:1500], reference, rows.row_weights) - 1e-8
        )


def test_fit_reaches_fairlearns_objective_on_diabetes(diabetes_scores):
    for constraint in CONSTRAINED_RATES.keys() - {"disparate_impact"}:
        test_fit_meets_each_constraint_and_reaches_fairlearns_objective(
            diabetes_scores, constraint, "balanced_accuracy_score"
        )


@given(
    scored_rows(),
    st.sampled_from(
        CONSTRAINT_OBJECTIVE_PAIRS + [("equalized_odds", name) for name in OBJECTIVES[:2]] * 8
    ),
    st.sampled_from([0, 0.03, 0.2, 1]),
    st.booleans(),
)
def test_randomized_rules_equal_a_linear_program(rows, pair, tol, flip):
    constraint, objective = pair
    fitted = rows.fit(
        ThresholdOptimizer(constraints=constraint, objective=objective, tol=tol, flip=flip)
    )
    actual = predict_probabilities(fitted, rows)
    assert meets_constraint(constraint, tol, rows, actual)
    assert oracles.compute_objective(objective, rows.y, actual, rows.row_weights) == pytest.approx(
        solve_mixture_program(rows, constraint, objective, tol, flip), abs=1e-7
    )
    assert_allclose(
        fitted.rules_["tpr"],
        oracles.compute_group_rates("tpr", rows.y, actual, rows.groups, rows.row_weights),
        atol=1e-9,
    )


@given(
    scored_rows(extra=st.integers(0, 7)),
    st.sampled_from(SINGLE_RATE_PAIRS),
    st.sampled_from([0, 0.1, 0.2, 0.25, 0.5]),
    st.booleans(),
)
def test_single_thresholds_equal_brute_force(rows, pair, tol, flip):
    constraint, objective = pair
    flip = bool(flip and rows.groups.max() < 3)
    options = {"constraints": constraint, "objective": objective, "tol": tol, "flip": flip}
    actual = predict_probabilities(rows.fit(ThresholdOptimizer(randomized=False, **options)), rows)
    feasible_decisions = (
        decisions
        for decisions in oracles.enumerate_threshold_combinations(rows.scores, rows.groups, flip)
        if meets_constraint(constraint, tol, rows, decisions)
    )
    assert set(actual) <= {0, 1}
    assert meets_constraint(constraint, tol, rows, actual)
    expected = max(
        oracles.compute_objective(objective, rows.y, decisions, rows.row_weights)
        for decisions in feasible_decisions
    )
    assert oracles.compute_objective(objective, rows.y, actual, rows.row_weights) == pytest.approx(
        expected
    )


@given(random_generators, st.integers(2, 5), st.sampled_from([0, 0.01, 0.1]), st.booleans())
def test_single_thresholds_equal_a_window_search_on_many_rows(random, group_count, tol, flip):
    groups = random.integers(group_count, size=1500)
    scores = (random.random(1500) + groups / group_count) / 2
    rows = ScoredRows(
        scores=scores, y=(random.random(1500) < scores).astype(int), groups=groups, weights=None
    )
    candidates = []
    for mask in groups == np.arange(group_count)[:, None]:
        decisions = np.array(oracles.enumerate_threshold_decisions(scores[mask], flip))
        candidates.append((decisions.mean(axis=1), (decisions == rows.y[mask]).sum(axis=1)))
    window_starts = np.concatenate([rates for rates, _ in candidates])[:, None]
    windows = [
        np.where(
            (window_starts <= rates + 1e-12) & (rates <= window_starts + tol + 1e-12),
            correct_counts,
            -np.inf,
        )
        for rates, correct_counts in candidates
    ]
    actual = predict_probabilities(
        rows.fit(ThresholdOptimizer(randomized=False, tol=tol, flip=flip)), rows
    )
    assert meets_constraint("demographic_parity", tol, rows, actual)
    assert np.sum(actual == rows.y) == sum(window.max(axis=1) for window in windows).max()


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("tol", [0.0001, 0.02, 0.1])
def test_two_pruning_passes_keep_the_optimum(tol, flip):
    random = np.random.default_rng(0)
    groups = np.arange(300_000) % 2
    scores = (random.random(300_000) + groups / 2) / 1.5
    rows = ScoredRows(
        scores=scores, y=(random.random(300_000) < scores).astype(int), groups=groups, weights=None
    )
    ranked = [rows.y[group::2][np.argsort(-scores[group::2])] for group in (0, 1)]
    first, second = (np.sum(1 - y) + np.r_[0, np.cumsum(2 * y - 1)] for y in ranked)
    expected = np.max(
        first + maximum_filter1d(second, 2 * round(150_000 * tol) + 1, mode="nearest")
    )
    actual = predict_probabilities(
        rows.fit(ThresholdOptimizer(randomized=False, tol=tol, flip=flip)), rows
    )
    assert np.sum(actual == rows.y) == expected


@given(scored_rows(weighted=st.just(True)), random_generators, st.booleans())
def test_sample_weight_equals_repeated_rows_in_any_order(rows, random, randomized):
    order = random.permutation(np.repeat(np.arange(len(rows.y)), rows.weights.astype(int)))
    weighted, repeated = (
        variant.fit(ThresholdOptimizer(tol=0.1, randomized=randomized))
        for variant in (rows, rows.select_rows(order)._replace(weights=None))
    )
    pd.testing.assert_frame_equal(weighted.rules_, repeated.rules_)


@pytest.fixture
def rows(real_scores):
    scores, y, groups = real_scores
    return ScoredRows(scores=scores, y=y, groups=groups["two"], weights=None)


def test_fit_follows_on_infeasible_with_too_few_rows_to_certify(rows):
    small_sample = rows.select_rows(slice(60))
    optimizer = ThresholdOptimizer(randomized=False, tol=0.02, confidence=0.95)
    with pytest.warns(InfeasibleConstraintWarning, match="too few rows to certify.*applied"):
        assert small_sample.fit(optimizer).status_ == "infeasible"
    small_sample.fit(optimizer.set_params(on_infeasible="keep"))
    assert_array_equal(predict_probabilities(optimizer, rows), rows.scores > 0.5)
    assert optimizer.rules_.empty
    with pytest.raises(ValueError, match="too few rows"):
        small_sample.fit(optimizer.set_params(on_infeasible="raise"))


def test_fit_warns_for_a_constant_rule():
    with pytest.warns(ConstantPredictionWarning, match="all samples the same decision"):
        ThresholdOptimizer(randomized=False, tol=0).fit(
            [0.9, 0.1, 0.8, 0.2, 0.1], [1, 0, 1, 0, 0], sensitive_features=list("aabbb")
        )


def test_rules_table_gives_the_probabilities_of_predict(rows):
    fitted = rows.fit(ThresholdOptimizer(constraints="equalized_odds", flip=True))
    rule = fitted.rules_.set_index("group").loc[rows.groups]
    mixture = sum(
        rule[f"p_{i}"] * ((rows.scores > rule[f"threshold_{i}"]) == (rule[f"operator_{i}"] == ">"))
        for i in (0, 1)
    )
    expected = (rule["p_ignore"] * rule["constant"] + (1 - rule["p_ignore"]) * mixture).to_numpy()
    assert_allclose(predict_probabilities(fitted, rows), expected, atol=1e-12)
    draws = [
        fitted.predict(rows.scores, sensitive_features=rows.groups, random_state=seed)
        for seed in [0, *range(300)]
    ]
    assert_array_equal(draws[0], draws[1])
    assert_allclose(np.mean(draws, axis=0), expected, atol=0.15)


def test_fit_accepts_float32_scores_and_float_group_columns(rows):
    groups = np.c_[rows.groups == rows.groups[0], np.arange(len(rows.y)) % 2].astype(int)
    rows = rows._replace(scores=rows.scores.astype(np.float32), groups=groups)
    fitted = rows.fit(ThresholdOptimizer())
    assert_array_equal(
        predict_probabilities(fitted, rows._replace(groups=groups.astype(float))),
        predict_probabilities(fitted, rows),
    )
    assert meets_constraint(
        "demographic_parity",
        0,
        rows._replace(groups=groups @ [2, 1]),
        predict_probabilities(fitted, rows),
    )


def test_fit_uses_sample_weight_with_a_prefit_model(rows):
    rows = rows._replace(
        scores=rows.scores[:, None],
        weights=1 + 9 * (rows.scores > 0.5) * (rows.groups == rows.groups[0]),
    )
    fitted = rows.fit(ThresholdOptimizer(estimator=IdentityClassifier(), prefit=True))
    assert meets_constraint("demographic_parity", 0, rows, predict_probabilities(fitted, rows))


def test_single_label_group_is_valid_for_demographic_parity_but_not_tpr_parity():
    rows = ScoredRows(
        scores=np.array([0.9, 0.2, 0.6, 0.3]),
        y=np.array([1, 0, 0, 0]),
        groups=np.array(list("aabb")),
        weights=None,
    )
    assert meets_constraint(
        "demographic_parity", 0, rows, predict_probabilities(rows.fit(ThresholdOptimizer()), rows)
    )
    with pytest.raises(ValueError, match="groups 'b', which have no positive labels"):
        rows.fit(ThresholdOptimizer(constraints="true_positive_rate_parity"))


def test_cross_fitted_forest_is_fair_on_a_test_set(adult):
    X = adult.select_dtypes("number")
    y = adult["class"] == ">50K"
    train = slice(8000)
    test = slice(8000, None)

    def compute_test_gap(cv):
        forest = RandomForestClassifier(30, random_state=0)
        fitted = ThresholdOptimizer(estimator=forest, cv=cv).fit(
            X[train], y[train], sensitive_features=adult["sex"][train]
        )
        decisions = fitted.predict(X[test], sensitive_features=adult["sex"][test], random_state=0)
        return demographic_parity_difference(None, decisions, sensitive_features=adult["sex"][test])

    assert compute_test_gap(5) < 0.025 < 0.08 < compute_test_gap(None)


@pytest.mark.parametrize("pos_label", [0, 1])
def test_fit_accepts_a_regressor(rows, pos_label):
    X = rows.scores[:, None]
    fitted = ThresholdOptimizer(estimator=LinearRegression(), pos_label=pos_label, cv=None).fit(
        X, rows.y, sensitive_features=rows.groups
    )
    assert_allclose(
        fitted.predict_proba(X, sensitive_features=rows.groups)[:, 1],
        predict_probabilities(rows.fit(ThresholdOptimizer()), rows),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"randomized": False}, "requires tol"),
        (
            {"randomized": False, "tol": 0.1, "constraints": "equalized_odds"},
            "requires randomized=True",
        ),
        ({"confidence": 0.95}, "requires tol"),
        (
            {"constraints": "equalized_odds", "objective": "selection_rate"},
            "objective must be one of",
        ),
        ({"estimator": LinearRegression(), "prefit": True}, "not fitted"),
    ],
)
def test_fit_raises_for_incompatible_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ThresholdOptimizer(**options).fit([0.1, 0.9], [0, 1], sensitive_features=[0, 1])
