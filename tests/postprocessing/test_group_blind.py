from typing import NamedTuple

import numpy as np
import oracles
import pandas as pd
import polars as pl
import pytest
from evenhand import _evenhand as core
from evenhand._constraints.presets import create_pairwise_problem
from evenhand._data.categorical import CategoryCodes
from evenhand.exceptions import (
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
)
from evenhand.metrics import demographic_parity_difference, make_fairness_scorer
from evenhand.postprocessing import GroupBlindOptimizer, trade_off_curve
from expected_warnings import ignore_warnings
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CONSTRAINED_RATES
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from strategies import random_generators


class FeatureRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    row_weights: np.ndarray

    def fit(self, estimator, **fit_params):
        return estimator.fit(self.X, self.y, sensitive_features=self.groups, **fit_params)


def make_proxy_rows(random, row_count, group_count, proxy_strength=2.0):
    """Return rows whose second and third features have group means on a circle."""
    groups = np.arange(row_count) % group_count
    angles = 2 * np.pi * groups / group_count
    X = (
        random.normal(size=(row_count, 3))
        + np.c_[np.cos(angles) / 2, proxy_strength * np.c_[np.cos(angles), np.sin(angles)]]
    )
    y = 1.0 * (random.random(row_count) < 1 / (1 + np.exp(-2 * X[:, 0])))
    y[: 2 * group_count] = np.repeat([0, 1], group_count)
    return FeatureRows(X=X, y=y, groups=groups, row_weights=np.ones(row_count))


def make_optimizer(model=None, **options):
    return GroupBlindOptimizer(
        model or LogisticRegression(), **{"group_estimator": GaussianNB()} | options
    )


@pytest.fixture(scope="module")
def rows():
    return make_proxy_rows(np.random.default_rng(0), 4000, 2)


@pytest.fixture(scope="module")
def table(adult):
    return adult[:4000].drop(columns=["fnlwgt", "native-country"])


@pytest.fixture(scope="module")
def fitted(table):
    model = HistGradientBoostingClassifier(max_iter=20)
    return GroupBlindOptimizer(model, sensitive_feature_ids=["sex"], pos_label=">50K", cv=3).fit(
        table, "class"
    )


@ignore_warnings(InfeasibleConstraintWarning, ConstantPredictionWarning, MissingValueWarning)
@given(
    random_generators,
    st.integers(2, 20),
    st.sampled_from(sorted(CONSTRAINED_RATES)),
    st.sampled_from([0, 0.02, 0.1, 0.3]),
    st.sampled_from([None, 0.2, (0.5, 0.7)]),
    st.sampled_from([0, 0.5, 3]),
    st.tuples(*[st.booleans()] * 3),
)
# In this example, only the fallback search for the closest rule meets the budget.
@example(np.random.default_rng(0), 15, "disparate_impact", 0.1, (0.5, 0.7), 0, (False,) * 3)
def test_constraint_holds_on_the_validation_set(
    random, group_count, constraint, tol, budget, proxy_strength, traits
):
    rows = make_proxy_rows(random, 60 * group_count, group_count, proxy_strength)
    has_ties, is_weighted, has_missing_labels = traits
    rows.y[2 * group_count :][random.random(58 * group_count) < 0.2 * has_missing_labels] = np.nan
    rows = rows._replace(
        X=rows.X.round(0 if has_ties else 9),
        row_weights=random.integers(1, 2 + 3 * is_weighted, len(rows.y)),
    )
    model = LogisticRegression().fit(rows.X, rows.y == 1)
    optimizer = rows.fit(
        make_optimizer(
            lambda X: model.predict_proba(X)[:, 1], constraints=constraint, tol=tol, budget=budget
        ),
        sample_weight=rows.row_weights,
    )
    decisions = optimizer.predict(rows.X)
    assert oracles.meets_constraint(constraint, tol, rows, decisions)
    expected = oracles.compute_group_rates(
        "selection_rate", rows.y, decisions, rows.groups, rows.row_weights
    )
    assert_allclose(optimizer.rates_["selection_rate_after"], expected)
    low, high = budget if isinstance(budget, tuple) else (0, budget or 1)
    selected = np.average(decisions, weights=rows.row_weights)
    row_fraction = rows.row_weights.max() / rows.row_weights.sum() - 1e-9
    is_feasible = np.ptp(decisions) > 0 and low - row_fraction < selected < high + row_fraction
    assert optimizer.status_ == ("adjusted" if is_feasible else "infeasible")


@given(
    random_generators,
    st.sampled_from([40, 700, 5000]),
    st.sampled_from([0.01, 0.1]),
    st.booleans(),
    st.booleans(),
)
@example(np.random.default_rng(2696599), 40, 0.1, True, True)
def test_search_equals_brute_force_along_the_line_for_two_groups_and_one_rate(
    random, row_count, tol, is_ratio, has_ties
):
    membership = random.random(row_count).round(1 if has_ties else 9)
    groups = 1 * (random.random(row_count) < membership)
    weights = random.integers(1, 4, row_count) * 1.0
    groups[:2] = 0, 1
    margins = ((random.random(row_count) + membership) / 2 - 0.5).round(2 if has_ties else 9)
    terms = np.c_[1 - membership, membership] / [1 - membership.mean(), membership.mean()]
    constraint = "disparate_impact" if is_ratio else "demographic_parity"
    problem = create_pairwise_problem(constraint, tol, "accuracy_score", None, None, None, "raise")
    codes = CategoryCodes(groups.astype(np.uint8), [0, 1], 2)
    *multipliers, intercept = core.solve_group_blind(margins, terms, codes, weights, problem)

    def compute_objectives(decisions):
        rates = np.array(
            [
                np.average(decisions[:, groups == group], 1, weights[groups == group])
                for group in (0, 1)
            ]
        )
        is_feasible = np.ptp(rates, axis=0) <= tol * (rates.max(axis=0) if is_ratio else 1) + 1e-11
        return np.where(is_feasible, decisions @ (weights * margins), -np.inf)

    # Along the search line, the group with the higher initial rate is penalized.
    first, second = (
        np.average(margins[groups == group] > 0, 0, weights[groups == group]) for group in (0, 1)
    )
    slopes = terms @ [-1, 1 - tol * is_ratio][:: 1 if second >= first else -1]
    breakpoints = np.unique((margins / slopes).round(10))
    expected = compute_objectives(
        margins > np.r_[0, (breakpoints[1:] + breakpoints[:-1]) / 2][:, None] * slopes
    ).max()
    actual = compute_objectives((margins > terms @ multipliers + intercept)[None])[0]
    assert actual > -np.inf
    # Otherwise a constant rule is better, and the search continues beyond the line.
    if expected >= max(weights @ margins, 0):
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("constraint", ["demographic_parity", "disparate_impact", "equalized_odds"])
@pytest.mark.parametrize("group_count", [2, 5])
def test_predict_is_fair_and_accurate_on_a_test_set(constraint, group_count):
    random = np.random.default_rng(0)
    train, test = (make_proxy_rows(random, 20_000, group_count) for _ in range(2))
    optimizer = train.fit(make_optimizer(constraints=constraint, tol=0.05))
    decisions = optimizer.predict(test.X)
    assert not oracles.meets_constraint(constraint, 0.1, test, optimizer.estimator_.predict(test.X))
    assert oracles.meets_constraint(
        constraint, 0.12 if constraint == "disparate_impact" else 0.09, test, decisions
    )
    assert np.mean(decisions == test.y) > optimizer.estimator_.score(test.X, test.y) - 0.045
    assert_array_equal(optimizer.decision_function(test.X) > 0, decisions)


def test_fit_applies_cost_budget_and_pos_label(rows):
    default_decisions = rows.fit(make_optimizer()).predict(rows.X)
    budgeted = rows.fit(make_optimizer(objective="cost", cost=[[0, 0], [0, -1]], budget=0.3))
    assert budgeted.rates_["selection_rate_after"].mean() == pytest.approx(0.3, abs=0.005)
    cost_sensitive_decisions = rows.fit(
        make_optimizer(objective="cost", cost=[[0, 1], [5, 0]])
    ).predict(rows.X)
    assert cost_sensitive_decisions.mean() > default_decisions.mean() + 0.15
    text_labels = rows._replace(y=np.where(rows.y, "approved", "denied"))
    relabeled = text_labels.fit(
        make_optimizer(objective="cost", cost=[[0, 5], [1, 0]], pos_label="approved")
    )
    assert np.mean((relabeled.predict(rows.X) == "approved") == cost_sensitive_decisions) > 0.99
    assert_array_equal(
        relabeled.decision_function(rows.X) > 0, relabeled.predict(rows.X) == "denied"
    )


@pytest.mark.parametrize("prefit", [False, True])
def test_certificate_holds_for_the_models_used_in_predict(prefit):
    random = np.random.default_rng(0)
    violations = []
    population = make_proxy_rows(random, 100_000, 2)
    model = LogisticRegression().fit(population.X, population.y)
    for _ in range(10):
        optimizer = make_proxy_rows(random, 10_000, 2).fit(
            make_optimizer(model, prefit=prefit, tol=0.08, confidence=0.95)
        )
        assert (optimizer.status_, optimizer.rates_["count"].sum()) == (
            "adjusted",
            10_000 if prefit else 4000,
        )
        assert optimizer.break_probability_ < 0.05
        violations.append(
            not oracles.meets_constraint(
                "demographic_parity", 0.08, population, optimizer.predict(population.X)
            )
        )
    assert sum(violations) <= 1


def test_trade_off_curve_equals_separate_fits(rows):
    curve = trade_off_curve(
        make_optimizer(), rows.X, rows.y, sensitive_features=rows.groups, tols=[0.02, 0.2]
    )
    test_rows = make_proxy_rows(np.random.default_rng(1), 500, 2)
    test_table = curve.evaluate(test_rows.X, test_rows.y, sensitive_features=test_rows.groups)
    for row, tol in enumerate([0.02, 0.2]):
        separate = rows.fit(make_optimizer(tol=tol))
        assert_array_equal(
            curve.estimator(tol).decision_function(test_rows.X),
            separate.decision_function(test_rows.X),
        )
        assert test_table["accuracy"][row] == separate.score(test_rows.X, test_rows.y)
    assert curve.table["accuracy"].is_monotonic_increasing


def test_predict_needs_no_groups_and_accepts_any_table(fitted, table):
    expected = fitted.predict(table)
    features = table.drop(columns=["sex", "class"])
    before, after = (
        demographic_parity_difference(
            None, decisions, sensitive_features=table["sex"], pos_label=">50K"
        )
        for decisions in (fitted.estimator_.predict(features), expected)
    )
    assert after < 0.07 < 0.14 < before
    assert 0.85 < fitted.group_auc_ < 0.96
    for X in (
        features,
        table.assign(sex=None),
        table.assign(sex="Male")[table.columns[::-1]],
        pl.from_pandas(features),
    ):
        assert_array_equal(fitted.predict(X), expected)
    assert fitted.predict(features.iloc[7].to_dict()) == expected[7]
    assert fitted.predict(features[:0]).shape == (0,)
    assert len(
        fitted.predict(features.assign(occupation="Astronaut").astype({"occupation": "category"}))
    ) == len(features)


def test_predict_accepts_an_array_with_or_without_the_sensitive_column(rows):
    X = np.c_[rows.groups, rows.X]
    function = LogisticRegression().fit(rows.X, rows.y).predict_proba
    for model in (LogisticRegression(), LinearSVC(), function):
        optimizer = make_optimizer(model, sensitive_feature_ids=[0]).fit(X, rows.y)
        assert_array_equal(
            optimizer.predict(rows.X), optimizer.predict(np.c_[1 - rows.groups, rows.X])
        )
        assert optimizer.score(rows.X, rows.y) > 0.7


def test_fit_raises_for_a_model_that_uses_the_sensitive_columns(rows):
    X = pd.DataFrame({"sex": rows.groups, "z": rows.X[:, 0]})
    for model, data in [
        (LogisticRegression().fit(X, rows.y), X),
        (LogisticRegression().fit(X.values, rows.y), X.values),
    ]:
        with pytest.raises(ValueError, match="uses the sensitive columns"):
            make_optimizer(model, prefit=True, sensitive_feature_ids=[0]).fit(data, rows.y)
    with pytest.raises(ValueError, match="uses the sensitive columns 'sex'"):
        make_optimizer().fit(X, rows.y, sensitive_features=X["sex"])


def test_fit_raises_or_warns_for_unsolvable_problems(rows):
    with pytest.raises(ValueError, match="every row the same score"):
        rows.fit(make_optimizer(DummyClassifier()))
    no_positives_in_group = rows._replace(y=rows.y * rows.groups)
    with pytest.raises(ValueError, match="groups 0, which have no positive labels"):
        no_positives_in_group.fit(make_optimizer(constraints="true_positive_rate_parity"))
    with pytest.raises(ValueError, match="from 2 to 100 groups"):
        rows._replace(groups=np.arange(4000) % 101).fit(make_optimizer())
    # The feature is binary and its frequency differs by group, so only a constant rule is feasible.
    binary_feature = rows._replace(X=1.0 * (rows.X[:, :1] > 0))
    with pytest.warns(
        InfeasibleConstraintWarning, match="all samples the same decision.*AUC of 0.[67]"
    ):
        assert binary_feature.fit(make_optimizer(cv=None)).status_ == "infeasible"
    with pytest.warns(InfeasibleConstraintWarning, match="decisions are unchanged"):
        unadjusted = binary_feature.fit(make_optimizer(cv=None, on_infeasible="keep"))
    assert_array_equal(
        unadjusted.predict(binary_feature.X), unadjusted.estimator_.predict(binary_feature.X)
    )
    with pytest.raises(ValueError, match="No useful rule"):
        binary_feature.fit(make_optimizer(cv=None, on_infeasible="raise"))


def test_fit_keeps_the_baseline_if_groups_are_unpredictable(rows):
    optimizer = rows._replace(groups=np.random.default_rng(1).integers(2, size=4000)).fit(
        make_optimizer()
    )
    assert (optimizer.status_, round(optimizer.group_auc_, 1)) == ("adjusted", 0.5)
    assert np.mean(optimizer.predict(rows.X) == optimizer.estimator_.predict(rows.X)) > 0.97


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize("prefit", [False, True])
def test_fit_ignores_rows_with_zero_weight_or_missing_group(rows, prefit):
    optimizer = make_optimizer(LogisticRegression().fit(rows.X, rows.y), prefit=prefit)
    groups = np.where(np.arange(4000) < 100, np.nan, rows.groups)
    actual = clone(optimizer).fit(
        rows.X, rows.y, sensitive_features=groups, sample_weight=np.arange(4000) < 3900
    )
    expected = FeatureRows._make(column[100:3900] for column in rows).fit(optimizer)
    assert_allclose(actual.decision_function(rows.X), expected.decision_function(rows.X), atol=1e-6)


def test_fit_accepts_text_with_a_group_estimator_and_passes_groups_to_cv(rows):
    texts = [f"a{a:.0f} b{b:.0f}".replace("-", "m") for a, b, _ in rows.X]
    model, group_model = (
        make_pipeline(CountVectorizer(), classifier)
        for classifier in (LogisticRegression(), MultinomialNB())
    )
    optimizer = GroupBlindOptimizer(
        model.fit(texts, rows.y), group_estimator=group_model, prefit=True, cv=GroupKFold(3)
    )
    assert rows._replace(X=texts).fit(optimizer, groups=np.arange(4000) // 7).status_ == "adjusted"
    with pytest.raises(TypeError, match="group_estimator must be a classifier"):
        rows.fit(make_optimizer(group_estimator=LinearSVC()))


def test_default_group_estimator_accepts_dates(rows):
    X = pd.DataFrame(
        {"z": rows.X[:, 0], "born": pd.Timestamp("1990") + pd.to_timedelta(rows.X[:, 1], "D")}
    )
    X.loc[0, "born"] = pd.NaT
    optimizer = GroupBlindOptimizer(lambda X: 1 / (1 + np.exp(-2 * X["z"])))
    assert optimizer.fit(X, rows.y, sensitive_features=rows.groups).group_auc_ > 0.95


def test_optimizer_works_in_a_pipeline_and_grid_search_without_routing(rows):
    X = pd.DataFrame(rows.X, columns=list("abc")).assign(sex=rows.groups)
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"),
        make_optimizer(sensitive_feature_ids=["sex"]),
    )
    scorer = make_fairness_scorer(demographic_parity_difference, sensitive_feature_ids=["sex"])
    grid = {"groupblindoptimizer__tol": [0.3, 0.02], "groupblindoptimizer__estimator__alpha": [2.0]}
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise").fit(X, rows.y)
    assert search.best_params_["groupblindoptimizer__tol"] == 0.02
