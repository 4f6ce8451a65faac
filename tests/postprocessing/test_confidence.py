"""Certification and `break_probability_`. benches/quality/confidence.py runs more trials."""

import numpy as np
import pytest
from confidence_simulation import (
    TREE,
    compute_weighted_coverage,
    load_adult_population,
    run_trials,
    simulate_population,
    summarize_trials,
)
from evenhand.exceptions import InfeasibleConstraintWarning, MissingValueWarning
from evenhand.metrics import demographic_parity_difference
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from expected_warnings import ignore_warnings
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier

RULE_KINDS = ["FairnessThresholder", "deterministic"]


@pytest.fixture(scope="module")
def sex_population():
    return load_adult_population("sex")


@pytest.fixture(scope="module")
def race_population():
    return load_adult_population("race")


@pytest.mark.parametrize("kind", RULE_KINDS)
@pytest.mark.parametrize(
    ("metric", "tol", "max_accuracy_cost"), [("spd", 0.05, 0.5), ("di", 0.2, 0.7)]
)
def test_certificate_holds_with_a_small_accuracy_cost(
    sex_population, kind, metric, tol, max_accuracy_cost
):
    summary = summarize_trials(run_trials(sex_population, kind, metric, tol, 5000, 100))
    assert summary["certified"] == 1
    assert summary["false certificates"] <= 0.07 < 0.3 < summary["default violated"]
    assert summary["accuracy cost"] <= max_accuracy_cost
    for name in ("default", "confidence"):
        assert summary[f"{name} forecast"] == pytest.approx(summary[f"{name} violated"], abs=0.15)


@pytest.mark.parametrize(("group_size", "certified"), [(300, 0), (4000, 1)])
def test_certificate_holds_simultaneously_for_many_groups(group_size, certified):
    population = simulate_population(20, has_ties=False, is_prefit=True)
    summary = summarize_trials(
        run_trials(population, "deterministic", "spd", 0.1, 20 * group_size, 20)
    )
    assert (summary["certified"], summary["false certificates"]) == (certified, 0)
    assert summary["below parity"] < 1.5


def test_certification_does_not_select_extreme_rates_for_their_narrow_intervals(
    sex_population, race_population
):
    for population, metric, tol in [(race_population, "di", 0.2), (sex_population, "eod", 0.05)]:
        summary = summarize_trials(run_trials(population, "deterministic", metric, tol, 5000, 10))
        assert summary["certified"] == 0
        assert summary["accuracy cost"] < 0.5


@pytest.mark.parametrize("kind", RULE_KINDS)
def test_unfitted_tree_is_certified_on_a_hold_out_set(kind):
    summary = summarize_trials(
        run_trials(load_adult_population("sex", TREE), kind, "spd", 0.05, 10_000, 12)
    )
    assert summary["certified"] > 0.2
    assert summary["false certificates"] <= 1 / 12


@ignore_warnings(InfeasibleConstraintWarning)
@pytest.mark.parametrize("start", range(0, 20_000, 4000))
def test_reported_gap_matches_predict_for_a_tree_with_tied_scores(start):
    X, y, groups = load_adult_population("sex", TREE).get_arrays(slice(start, start + 10_000))
    fitted = FairnessThresholder(TREE, bias_metric="spd").fit(X, y, sensitive_features=groups)
    gap = demographic_parity_difference(
        y, fitted.predict(X, sensitive_features=groups), sensitive_features=groups
    )
    assert gap == pytest.approx(abs(fitted.bias_metric_value_), abs=0.015)


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(20, random_state=0), KNeighborsClassifier()]
)
def test_validation_scores_stay_out_of_fold_for_an_overfitting_model_with_ties(model):
    X, y, groups = simulate_population(2, has_ties=False, is_prefit=False).get_arrays()
    fitted = ThresholdOptimizer(estimator=model).fit(
        X[:3000], y[:3000], sensitive_features=groups[:3000]
    )
    test_probabilities = fitted.predict_proba(X[3000:9000], sensitive_features=groups[3000:9000])[
        y[3000:9000], 1
    ]
    assert fitted.rules_["tpr"].mean() == pytest.approx(test_probabilities.mean(), abs=0.05)


class RowRecordingModel(LogisticRegression):
    def fit(self, X, y):
        self.rows_ = X[:, -1].astype(int)
        return super().fit(X, y)


@ignore_warnings(InfeasibleConstraintWarning)
def test_hold_out_set_follows_the_splitter_and_requires_cv():
    X, y, groups = simulate_population(2, has_ties=False, is_prefit=False).get_arrays(slice(1000))
    X = np.c_[X, np.arange(1000)]
    families = np.arange(1000) % 50
    fitted = ThresholdOptimizer(
        estimator=RowRecordingModel(max_iter=500), tol=0.2, confidence=0.9, cv=GroupKFold(5)
    )
    training_indices = fitted.fit(X, y, sensitive_features=groups, groups=families).estimator_.rows_
    assert (
        len(training_indices),
        len(set(families[training_indices])),
        fitted.rules_["count"].sum(),
    ) == (600, 30, 400)
    with pytest.raises(ValueError, match="rows that the model has not seen"):
        fitted.set_params(cv=None).fit(X, y, sensitive_features=groups)


@ignore_warnings(MissingValueWarning)
def test_hold_out_rows_keep_their_weight_with_unlabeled_rows():
    X, y, groups = simulate_population(2, has_ties=False, is_prefit=False).get_arrays()
    partial_labels = np.where(X[:, 0] > 0, y, np.nan)
    fitted = ThresholdOptimizer(estimator=LogisticRegression(), tol=0.1, confidence=0.95)
    selected = fitted.fit(X, partial_labels, sensitive_features=groups).predict_proba(
        X, sensitive_features=groups
    )[:, 1]
    rates = [selected[groups == group].mean() for group in (0, 1)]
    np.testing.assert_allclose(fitted.rules_["selection_rate"], rates, atol=0.01)


@ignore_warnings(MissingValueWarning)
def test_infeasibility_warning_says_whether_more_rows_need_labels(race_population):
    X, y, groups = race_population.get_arrays()
    fitted = ThresholdOptimizer(randomized=False, tol=0.05, confidence=0.95)
    with pytest.warns(
        InfeasibleConstraintWarning, match=r"times as many would help, and they need no labels"
    ) as caught:
        fitted.fit(X[:5000], y[:5000], sensitive_features=groups[:5000])
    assert f"{fitted.break_probability_:.0%} chance" in str(caught[0].message)
    assert fitted.break_probability_ > 0.5
    rows = np.r_[:5000, np.random.default_rng(0).integers(len(y), size=300_000)]
    labels = np.r_[y[:5000], np.full(300_000, np.nan)]
    assert fitted.fit(X[rows], labels, sensitive_features=groups[rows]).status_ == "adjusted"
    assert fitted.break_probability_ < 0.05
    with pytest.warns(InfeasibleConstraintWarning, match="they need labels"):
        fitted.set_params(constraints="false_positive_rate_parity", tol=0.01).fit(
            X[:5000], y[:5000], sensitive_features=groups[:5000]
        )


def test_randomized_equalized_odds_rule_can_be_certified():
    X, y, groups = simulate_population(2, has_ties=True, is_prefit=True).get_arrays()
    uncertified, certified = (
        ThresholdOptimizer(constraints="equalized_odds", tol=0.05, confidence=level).fit(
            X, y, sensitive_features=groups
        )
        for level in (None, 0.95)
    )
    assert certified.status_ == "adjusted"
    assert certified.break_probability_ < 0.05 < 0.4 < uncertified.break_probability_


def test_fixed_threshold_is_certified_only_with_enough_rows(sex_population):
    X, y, groups = sex_population.get_arrays()
    searched = FairnessThresholder(confidence=0.95).fit(X, y, sensitive_features=groups)
    fixed = FairnessThresholder(confidence=0.95, threshold=searched.threshold_)
    assert fixed.fit(X, y, sensitive_features=groups).status_ == "adjusted"
    with pytest.warns(InfeasibleConstraintWarning, match="No threshold tried is certain"):
        assert fixed.fit(X[:500], y[:500], sensitive_features=groups[:500]).status_ == "infeasible"


def test_weighted_intervals_cover_a_rare_outcome():
    assert compute_weighted_coverage(300) >= 0.9
