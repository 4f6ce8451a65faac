"""The results that a post-processor's fit reports match predict, and hold on a test set."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from evenhand._constraints.formatting import format_compared
from evenhand.exceptions import (
    AlreadyFairWarning,
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    UndefinedMetricWarning,
)
from evenhand.postprocessing import (
    FairnessThresholder,
    GroupBlindOptimizer,
    ThresholdOptimizer,
    trade_off_curve,
)
from expected_warnings import SEARCH_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

POST_PROCESSORS = [FairnessThresholder, ThresholdOptimizer, GroupBlindOptimizer]
TREE = DecisionTreeClassifier(random_state=0)
BOOSTED_TREES = HistGradientBoostingClassifier(max_iter=15, learning_rate=0.3, random_state=0)


@pytest.fixture(scope="module")
def census(adult):
    """Return Adult's numeric features without sex, its labels, and sex."""
    features = adult.drop(columns=["sex", "class"])
    text = features.select_dtypes(exclude="number")
    X = features.assign(**{name: pd.factorize(text[name])[0] for name in text}).astype(float)
    return X, (adult["class"] == ">50K").to_numpy(int), (adult["sex"] == "Male").to_numpy(int)


def make_scores(row_count, seed=0):
    random = np.random.default_rng(seed)
    groups = random.integers(2, size=row_count)
    scores = expit(1.5 * random.normal(size=row_count) + groups - 0.5)
    return scores, (random.random(row_count) < scores).astype(int), groups


def compute_rates(decisions, groups):
    return np.bincount(groups, decisions) / np.bincount(groups)


def assert_report_matches_predict(fitted, X, groups):
    decisions = fitted.predict(X)
    rates = compute_rates(decisions, groups)
    assert_allclose(fitted.rates_["selection_rate_after"], rates, atol=1e-12)
    assert np.ptp(rates) <= fitted.tol + 1e-9
    if fitted.status_ == "adjusted" and fitted.budget:
        low, high = fitted.budget
        assert low - 1 / len(X) < decisions.mean() < high + 1 / len(X)


@pytest.mark.parametrize(
    ("model", "prefit", "group_estimator"),
    [
        (TREE, True, None),
        (TREE, False, None),
        (BOOSTED_TREES, True, TREE),
        (BOOSTED_TREES, False, TREE),
    ],
    ids=["tree", "unfitted tree", "overfitting group model", "unfitted, overfitting group model"],
)
def test_group_blind_optimizer_bound_holds_on_validation_and_test_sets(
    census, model, prefit, group_estimator
):
    X, y, sex = census[0].to_numpy(), *census[1:]
    test_gaps = []
    for seed in range(3):
        rows = np.random.default_rng(seed).permutation(len(y))
        train, validation, test = np.split(rows, [10_000, 20_000])
        estimator = pickle.loads(pickle.dumps(model))
        if prefit:
            estimator.fit(X[train], y[train])
        fitted = GroupBlindOptimizer(
            estimator, prefit=prefit, tol=0.02, group_estimator=group_estimator, cv=3
        ).fit(X[validation], y[validation], sensitive_features=sex[validation])
        assert fitted.status_ == "adjusted"
        if prefit:
            assert_report_matches_predict(fitted, X[validation], sex[validation])
        test_gaps.append(np.ptp(compute_rates(fitted.predict(X[test]), sex[test])))
    assert np.mean(test_gaps) <= 0.02 + 0.015


@ignore_warnings(InfeasibleConstraintWarning, ConstantPredictionWarning)
@pytest.mark.parametrize("prefit", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_group_blind_optimizer_reports_predictions_on_binary_features(seed, prefit):
    random = np.random.default_rng(seed)
    groups = random.integers(2, size=8000)
    X = 1.0 * (random.random((8000, 3)) < np.where(groups[:, None], [0.7, 0.55, 0.4], 0.3))
    y = random.random(8000) < expit(X @ [1.5, 1, 0.5] - 1.3)
    model = LogisticRegression().fit(X, y)
    fitted = GroupBlindOptimizer(model, prefit=prefit, tol=0.02)
    assert_report_matches_predict(fitted.fit(X, y, sensitive_features=groups), X, groups)


@ignore_warnings(InfeasibleConstraintWarning)
def test_group_blind_optimizer_meets_budget_on_categorical_features(census):
    X, y, sex = (data[:10_000] for data in census)
    X = X[["education", "occupation"]]
    model = DecisionTreeClassifier(min_samples_leaf=20, random_state=0).fit(X, y)
    fitted = GroupBlindOptimizer(model, prefit=True, budget=(0.2, 0.21))
    assert_report_matches_predict(fitted.fit(X, y, sensitive_features=sex), X, sex)


@ignore_warnings(InfeasibleConstraintWarning)
@pytest.mark.parametrize("options", [{"confidence": 0.9}, {"cv": KFold(5)}, {"cv": None}])
def test_group_blind_optimizer_reports_all_rows_with_any_hold_out(options):
    scores, y, groups = make_scores(3000)
    fitted = GroupBlindOptimizer(
        None, tol=0.1, budget=(0.3, 0.31), group_estimator=KNeighborsClassifier(), **options
    )
    X = scores[:, None]
    assert_report_matches_predict(fitted.fit(X, y, sensitive_features=groups), X, groups)


def test_group_blind_optimizer_accepts_group_of_one_row():
    scores, y, groups = make_scores(500)
    groups[0] = 2
    fitted = GroupBlindOptimizer(None, tol=0.9).fit(scores, y, sensitive_features=groups)
    assert_report_matches_predict(fitted, scores, groups)


def test_group_blind_optimizer_ignores_row_order_with_fitted_model(census):
    X, y, sex = (np.asarray(data[:3000]) for data in census)
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(X, y)
    decisions = [
        GroupBlindOptimizer(model, prefit=True)
        .fit(X[order], y[order], sensitive_features=sex[order])
        .predict(X)
        for order in (np.arange(3000), np.argsort(X[:, 0]))
    ]
    assert_array_equal(*decisions)


@pytest.mark.parametrize("post_processor", POST_PROCESSORS)
def test_fit_shuffles_integer_cv_on_sorted_rows(census, post_processor):
    X, y, sex = census[0].to_numpy(), *census[1:]
    rows = np.argsort(X[:20_000, 0], kind="stable")
    options = {} if post_processor is FairnessThresholder else {"budget": (0.19, 0.21)}
    fitted = post_processor(estimator=BOOSTED_TREES, **options)
    fitted.fit(X[rows], y[rows], sensitive_features=sex[rows])
    groups = {} if post_processor is GroupBlindOptimizer else {"sensitive_features": sex[20_000:]}
    if post_processor is ThresholdOptimizer:
        groups["random_state"] = 0
    decisions = fitted.predict(X[20_000:], **groups)
    if post_processor is FairnessThresholder:
        female_rate, male_rate = compute_rates(decisions, sex[20_000:])
        assert female_rate / male_rate == pytest.approx(fitted.bias_metric_value_, abs=0.1)
    else:
        assert 0.175 < decisions.mean() < 0.225


@pytest.mark.parametrize(
    ("cv", "expected_splitter"),
    [(3, StratifiedKFold(3, shuffle=True, random_state=0)), (KFold(3), KFold(3))],
)
def test_fit_uses_seeded_folds_or_given_splitter(cv, expected_splitter):
    scores, y, groups = make_scores(300)
    X = scores[:, None]
    out_of_fold = cross_val_predict(
        GaussianNB(), X, y, cv=expected_splitter, method="predict_proba"
    )
    actual = ThresholdOptimizer(estimator=GaussianNB(), cv=cv).fit(X, y, sensitive_features=groups)
    expected = ThresholdOptimizer().fit(out_of_fold, y, sensitive_features=groups)
    pd.testing.assert_frame_equal(actual.rules_, expected.rules_)


@pytest.mark.parametrize("post_processor", [ThresholdOptimizer, GroupBlindOptimizer])
@pytest.mark.parametrize(
    "options", [{"budget": (0.795, 0.805)}, {"objective": "cost", "cost": [[0, 1], [5, 0]]}]
)
def test_trade_off_curve_baseline_is_best_single_threshold(post_processor, options):
    scores, y, groups = make_scores(1000)
    optimizer = post_processor(estimator=None, **options)
    curve = trade_off_curve(optimizer, scores, y, sensitive_features=groups)

    candidates = scores >= np.sort(scores)[:, None]
    low, high = options.get("budget", (0, 1))
    candidates = candidates[(candidates.mean(axis=1) >= low) & (candidates.mean(axis=1) <= high)]
    costs = np.array(options.get("cost", [[0, 1], [1, 0]]))[y, candidates.astype(int)].mean(axis=1)
    baseline = curve.unmitigated
    assert baseline["objective"] == pytest.approx(
        costs.min() if "cost" in options else 1 - costs.min()
    )
    rates = compute_rates(
        candidates[np.isclose(candidates.mean(1), baseline["selection_rate"])][0], groups
    )
    assert baseline["gap"] == curve.table["tol"].iloc[-1] == pytest.approx(np.ptp(rates))
    if post_processor is GroupBlindOptimizer:
        assert_allclose(curve.estimator(0.1).rates_["selection_rate_before"], rates)

    loaded = pickle.loads(pickle.dumps(curve))
    evaluated = loaded.evaluate(scores, y, sensitive_features=groups)
    pd.testing.assert_frame_equal(evaluated, curve.table)
    stars = [line.get_xydata()[0] for line in loaded.plot().lines if line.get_marker() == "*"]
    assert_allclose(stars, [baseline[["gap", "objective"]]] * 2)


def test_trade_off_curve_baseline_meets_budget_with_tied_scores():
    scores, y, groups = make_scores(1000)
    optimizer = ThresholdOptimizer(budget=(0.8, 0.8))
    curve = trade_off_curve(optimizer, scores.round(), y, sensitive_features=groups, tols=[0.1])
    assert curve.unmitigated["selection_rate"] == pytest.approx(0.8)


@pytest.mark.parametrize("post_processor", [ThresholdOptimizer, GroupBlindOptimizer])
@pytest.mark.parametrize("constraints", ["true_positive_rate_parity", "equalized_odds"])
def test_evaluate_returns_nan_for_undefined_gap(post_processor, constraints):
    scores, y, groups = make_scores(400)
    optimizer = post_processor(estimator=None, constraints=constraints)
    curve = trade_off_curve(optimizer, scores, y, sensitive_features=groups, tols=[0.1, 0.2, 0.3])
    with pytest.warns(UndefinedMetricWarning, match="groups 0, which have no positive labels"):
        table = curve.evaluate(scores, y * groups, sensitive_features=groups)
    assert table["gap"].isna().all()
    assert table["accuracy"].notna().all()
    curve.plot().figure.canvas.draw()


def test_evaluate_excludes_undefined_group_if_two_remain():
    scores, y, groups = make_scores(600)
    groups[:100] = 2
    curve = trade_off_curve(ThresholdOptimizer(), scores, y, sensitive_features=groups, tols=[1])
    with pytest.warns(UndefinedMetricWarning, match="groups 2, which have no rows.*excludes"):
        table = curve.evaluate(scores[100:], y[100:], sensitive_features=groups[100:])
    expected = np.ptp(curve.estimator(1).rules_["selection_rate"][:2])
    assert table["gap"].item() == pytest.approx(expected)


def test_trade_off_curve_does_not_warn_for_rule_that_rejects_all_rows():
    scores = [0.9, 0.1, 0.9, 0.1, 0.1]
    y = [1, 0, 1, 0, 0]
    groups = list("aabbb")
    optimizer = ThresholdOptimizer(constraints="disparate_impact", randomized=False)
    curve = trade_off_curve(optimizer, scores, y, sensitive_features=groups, tols=[0, 0.5])
    assert_allclose(curve.evaluate(scores, y, sensitive_features=groups)["gap"], [np.nan, 1 / 3])


def test_trade_off_curve_returns_nan_for_ratio_of_zero_rates():
    scores, y, groups = make_scores(200)
    optimizer = ThresholdOptimizer(constraints="disparate_impact", budget=0)
    with pytest.warns(UndefinedMetricWarning, match="0/0"):
        curve = trade_off_curve(optimizer, scores, y, sensitive_features=groups)
    assert curve.table["gap"].isna().all()
    curve.plot().figure.canvas.draw()


@pytest.mark.parametrize("post_processor", POST_PROCESSORS)
@pytest.mark.parametrize("row_count", [400, 50_000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_fit_raises_for_reversed_scores(post_processor, row_count, is_sorted):
    scores, y, groups = make_scores(row_count)
    order = np.argsort(y) if is_sorted else np.arange(row_count)
    with pytest.raises(ValueError, match=r"AUC for pos_label=0 is 0\.[12]"):
        post_processor(estimator=None, pos_label=0).fit(
            scores[order], y[order], sensitive_features=groups[order]
        )


def test_fit_accepts_reversed_scores_with_flip():
    scores, y, groups = make_scores(1000)
    fitted = ThresholdOptimizer(pos_label=0, flip=True).fit(scores, y, sensitive_features=groups)
    assert fitted.score(scores, y, sensitive_features=groups) > 0.7


@ignore_warnings(ConstantPredictionWarning)
def test_fit_accepts_uninformative_scores_and_small_samples():
    random = np.random.default_rng(0)
    for row_count in [20, 200, 2000] * 30:
        y = np.arange(row_count) % 2
        groups = np.arange(row_count) // 2 % 2
        scores = random.random(row_count) if row_count > 20 else 1.0 - y
        weights = random.lognormal(0, 2, row_count)
        fitted = ThresholdOptimizer().fit(
            scores, y, sensitive_features=groups, sample_weight=weights
        )
        assert fitted.status_ == "adjusted"


def test_fit_accepts_scores_that_only_group_offsets_reverse():
    scores, _, groups = make_scores(2000)
    y = scores > np.where(groups, 0.9, 0.1)
    fitted = ThresholdOptimizer(tol=1).fit((scores + groups) / 2, y, sensitive_features=groups)
    assert fitted.score((scores + groups) / 2, y, sensitive_features=groups) == 1


@pytest.mark.parametrize(
    "optimizer",
    [
        ThresholdOptimizer(randomized=False, tol=0.05, budget=(0.8, 0.8)),
        ThresholdOptimizer(randomized=False, tol=0.1, budget=(0.8, 0.8), confidence=0.9),
        GroupBlindOptimizer(None, budget=(0.8, 0.8)),
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_budget_is_met_to_within_one_row(optimizer, is_weighted):
    scores, y, groups = make_scores(3001)
    weights = np.random.default_rng(0).uniform(0.5, 2, 3001) if is_weighted else np.ones(3001)
    optimizer.fit(scores, y, sensitive_features=groups, sample_weight=weights)
    keywords = {"sensitive_features": groups} if isinstance(optimizer, ThresholdOptimizer) else {}
    selected = np.average(optimizer.predict(scores, **keywords), weights=weights)
    assert optimizer.status_ == "adjusted"
    assert abs(selected - 0.8) < weights.max() / weights.sum()


def test_budget_warning_distinguishes_value_from_bound():
    scores = np.repeat([0.1, 0.9], [19_998, 80_002])
    optimizer = ThresholdOptimizer(randomized=False, tol=0.1, budget=(0.8, 0.8))
    with pytest.warns(InfeasibleConstraintWarning, match=re.escape("closest selects 0.80002.")):
        optimizer.fit(scores, scores > 0.5, sensitive_features=np.arange(100_000) % 2)


def test_fairness_thresholder_warning_distinguishes_value_from_bound():
    scores = [0.9, 0.9, 0.1] + [0.9] * 3
    groups = list("aaabbb")
    thresholder = FairnessThresholder(bias_metric_range=(0.6, 0.66667), reference_groups="b")
    with pytest.warns(AlreadyFairWarning, match=re.escape("is 0.666667.")):
        thresholder.fit(scores, [1, 1, 0, 1, 1, 0], sensitive_features=groups)


@pytest.mark.parametrize(
    ("value", "bounds", "expected"),
    [
        (0.799996, (0.8, 1.25), "0.799996"),
        (0.123456, (0.8, 1.25), "0.1235"),
        (0.1 + 0.2, (0.3,), "0.3"),
        (np.nan, (0, np.inf), "nan"),
    ],
)
def test_format_compared_preserves_order_with_bounds(value, bounds, expected):
    assert format_compared(value, *bounds) == expected


@ignore_warnings(*SEARCH_WARNINGS)
@pytest.mark.parametrize("post_processor", POST_PROCESSORS)
@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_frequency_weights_equal_repeated_rows(post_processor, estimator, confidence):
    scores, y, groups = make_scores(300)
    X = pd.DataFrame({"score": scores})
    weights = np.random.default_rng(0).integers(0, 20, 300)
    rows = np.repeat(np.arange(300), weights)
    options = {} if post_processor is FairnessThresholder else {"tol": 0.1}
    options |= {"estimator": estimator, "confidence": confidence}
    weighted = post_processor(weight_type="frequency", **options)
    weighted.fit(X, y, sensitive_features=groups, sample_weight=weights)
    repeated = post_processor(**options).fit(X.iloc[rows], y[rows], sensitive_features=groups[rows])
    assert weighted.status_ == repeated.status_
    assert weighted.break_probability_ == pytest.approx(repeated.break_probability_, abs=1e-3)
    table = next(name for name in ("groups_", "rules_", "rates_") if hasattr(repeated, name))
    pd.testing.assert_frame_equal(getattr(weighted, table), getattr(repeated, table))
    if post_processor is FairnessThresholder:
        assert weighted.bias_metric_interval_ == pytest.approx(repeated.bias_metric_interval_)


@pytest.mark.parametrize("post_processor", POST_PROCESSORS)
def test_intervals_require_weight_type_for_integer_weights(post_processor):
    scores, y, groups = make_scores(400)
    data = {"sensitive_features": groups, "sample_weight": 1 + np.arange(400) % 3}
    with pytest.raises(ValueError, match="confidence requires weight_type"):
        post_processor(estimator=None, confidence=0.9, **get_tol_options(post_processor)).fit(
            scores, y, **data
        )
    fitted = post_processor(estimator=None).fit(scores, y, **data)
    assert fitted.status_ == "adjusted"
    with pytest.raises(ValueError, match="break_probability_ requires weight_type"):
        _ = fitted.break_probability_
    if post_processor is FairnessThresholder:
        with pytest.raises(ValueError, match="bias_metric_interval_ requires weight_type"):
            _ = fitted.bias_metric_interval_

    sampling = post_processor(estimator=None, weight_type="sampling").fit(scores, y, **data)
    data["sample_weight"] = data["sample_weight"] / 8
    fractional = post_processor(estimator=None).fit(scores, y, **data)
    assert sampling.break_probability_ == pytest.approx(fractional.break_probability_)
    with pytest.raises(ValueError, match="requires integers"):
        post_processor(estimator=None, weight_type="frequency").fit(scores, y, **data)
    with pytest.raises(ValueError, match="weight_type must be"):
        post_processor(estimator=None, weight_type="counts").fit(scores, y, **data)


def get_tol_options(post_processor):
    return {} if post_processor is FairnessThresholder else {"tol": 0.1}


@pytest.mark.parametrize("group_estimator", [None, LogisticRegression()])
def test_from_json_raises_for_group_estimator_of_another_fit(census, group_estimator):
    X, y, sex = (np.asarray(data) for data in census)
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    def fit_optimizer(rows, columns=slice(None)):
        optimizer = GroupBlindOptimizer(GaussianNB(), group_estimator=group_estimator, tol=0.1)
        return optimizer.fit(X[rows, columns], y[rows], sensitive_features=sex[rows])

    fitted = fit_optimizer(slice(1500))
    for other, reason in [
        (fit_optimizer(slice(1500, 3000)), "fingerprint"),
        (fit_optimizer(slice(1500), slice(8)), "has 8 features"),
    ]:
        with pytest.raises(ValueError, match=f"group_estimator is not the model.*{reason}"):
            GroupBlindOptimizer.from_json(
                fitted.to_json(),
                estimator=fitted.estimator_,
                group_estimator=other.group_estimator_,
            )


def test_loss_function_may_have_unresolvable_annotations():
    def compute_loss(y_true: UndefinedName, y_pred: UndefinedName) -> float:  # noqa: F821
        return np.mean(y_true != y_pred)

    scores, y, groups = make_scores(400)
    fitted = FairnessThresholder(loss_function=compute_loss)
    fitted.fit(scores, y, sensitive_features=groups)
    assert fitted.validation_loss_ == pytest.approx(
        1 - fitted.score(scores, y, sensitive_features=groups)
    )


def test_plots_render_user_text_verbatim():
    scores, y, groups = make_scores(400)
    y = np.where(y, "$10k_$50k", "other")
    data = {"sensitive_features": np.where(groups, "$a_$b", "_$^$")}
    optimizer = ThresholdOptimizer(pos_label="$10k_$50k")
    for fitted in (
        FairnessThresholder(pos_label="$10k_$50k").fit(scores, y, **data),
        trade_off_curve(optimizer, scores, y, **data),
        optimizer.fit(scores, y, **data),
    ):
        ax = fitted.plot()
        ax.figure.canvas.draw()
        assert "$10k_$50k" in ax.get_title()
