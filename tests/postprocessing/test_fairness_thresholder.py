import re

import numpy as np
import oracles
import pandas as pd
import pytest
from evenhand.exceptions import (
    AlreadyFairWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
    PooledGroupsWarning,
)
from evenhand.postprocessing import FairnessThresholder
from expected_warnings import SEARCH_WARNINGS, ignore_warnings
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import zero_one_loss
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.tree import DecisionTreeClassifier
from strategies import ScoredRows, random_generators, scored_rows

pytestmark = ignore_warnings(
    AlreadyFairWarning, InfeasibleConstraintWarning, PooledGroupsWarning, MissingValueWarning
)
DEFAULT_RANGES = {"di": (0.8, 1.25), "spd": (-0.05, 0.05), "eod": (-0.05, 0.05), "aaod": (0, 0.05)}


@pytest.fixture(scope="module")
def biased_rows():
    random = np.random.default_rng(0)
    groups = (random.random(3000) < 0.4).astype(int)
    scores = 1 / (1 + np.exp(groups - 1.5 * random.normal(size=3000)))
    return ScoredRows(
        scores=scores, y=(random.random(3000) < scores).astype(int), groups=groups, weights=None
    )


def enumerate_candidates(rows, metric, thresholds, cost):
    """Yield each rule's constraint violation, loss and decisions, in tie-breaking order."""
    reference = rows.groups == 0
    low, high = DEFAULT_RANGES[metric]
    for is_favored in (~reference, reference):
        for threshold in thresholds:
            decisions = oracles.apply_reject_option(rows.scores, is_favored, threshold)
            value = oracles.compute_bias(metric, rows.y, decisions, reference, rows.row_weights)
            violation = max(low - value, value - high, 0) if np.isfinite(value) else np.inf
            yield (
                round(violation, 10),
                round(oracles.compute_loss(cost, rows.y, decisions, rows.row_weights), 10),
                decisions,
            )


@given(
    scored_rows(),
    st.sampled_from(list(DEFAULT_RANGES)),
    st.none() | st.integers(1, 12),
    st.tuples(*[st.integers(0, 3)] * 4),
)
def test_threshold_sweep_equals_brute_force(rows, metric, max_thresholds, cost):
    cost = np.reshape(cost, (2, 2))
    certainties = np.unique(np.maximum(rows.scores, 1 - rows.scores))
    thresholds = [*certainties, 2]
    if max_thresholds:
        threshold_count = min(max_thresholds, len(certainties))
        thresholds = np.quantile(
            certainties, np.arange(1, threshold_count + 1) / (threshold_count + 1), method="hazen"
        ).round(13)
    unadjusted = next(enumerate_candidates(rows, metric, [0], cost))
    violation, loss, decisions = min(
        [unadjusted, *enumerate_candidates(rows, metric, thresholds, cost)],
        key=lambda candidate: candidate[:2],
    )
    thresholder = FairnessThresholder(
        bias_metric=metric,
        reference_groups=0,
        max_thresholds=max_thresholds,
        loss_function="cost",
        cost=cost,
    )
    if violation == np.inf:
        with pytest.raises(ValueError, match="undefined at every threshold"):
            rows.fit(thresholder)
        return
    predictions = rows.fit(thresholder).predict(rows.scores, sensitive_features=rows.groups)
    if unadjusted[0] == 0:
        assert (
            thresholder.status_,
            thresholder.threshold_,
            thresholder.favor_,
            thresholder.validation_loss_,
        ) == (
            "already_fair",
            None,
            None,
            None,
        )
        assert_array_equal(predictions, unadjusted[2])
        return
    assert thresholder.status_ == ("infeasible" if violation else "adjusted")
    assert_array_equal(predictions, decisions)
    assert thresholder.validation_loss_ == pytest.approx(loss)
    assert thresholder.loss(
        rows.scores, rows.y, sensitive_features=rows.groups, sample_weight=rows.weights
    ) == pytest.approx(loss)
    assert thresholder.bias_metric_value_ == pytest.approx(
        oracles.compute_bias(metric, rows.y, decisions, rows.groups == 0, rows.row_weights)
    )


@given(
    scored_rows(weighted=st.just(True)),
    random_generators,
    st.sampled_from([None, 7]),
    st.sampled_from([1, 0.1]),
)
def test_sample_weight_equals_repeated_rows_in_any_order(rows, random, max_thresholds, scale):
    repeats = rows.weights.astype(int) - (np.arange(len(rows.y)) > 8)
    repeated = rows.select_rows(
        random.permutation(np.repeat(np.arange(len(repeats)), repeats))
    )._replace(weights=None)
    first, second = (
        variant.fit(FairnessThresholder(bias_metric="spd", max_thresholds=max_thresholds))
        for variant in (rows._replace(weights=scale * repeats), repeated)
    )
    assert (first.threshold_, first.favor_, first.reference_groups_) == (
        second.threshold_,
        second.favor_,
        second.reference_groups_,
    )


@given(scored_rows())
def test_custom_loss_function_gives_the_built_in_optimum(rows):
    options = {"bias_metric": "spd", "bias_metric_range": (-0.2, 0.2)}
    built_in = rows.fit(FairnessThresholder(**options))
    assume(built_in.status_ == "adjusted")
    custom = rows.fit(FairnessThresholder(loss_function=zero_one_loss, **options))
    assert custom.validation_loss_ == pytest.approx(built_in.validation_loss_)


def test_loss_function_receives_its_named_arguments_in_100_calls(biased_rows):
    calls = []
    labels = np.array(["yes", "no"])[1 - biased_rows.y]
    rows = biased_rows._replace(
        y=np.where(biased_rows.y, "approved", "denied"), weights=np.full(len(labels), 2.0)
    )

    def compute_loss(y_true, y_pred, y_score, cost, sample_weight):
        calls.append(cost.tolist())
        assert_array_equal(np.array(["approved", "denied"])[y_score.argmax(axis=1)], y_pred)
        return np.average(y_true != y_pred, weights=sample_weight)

    thresholder = rows.fit(
        FairnessThresholder(loss_function=compute_loss, pos_label="approved", cost=[[0, 2], [3, 0]])
    )
    assert calls == [[[0, 2], [3, 0]]] * 100
    assert len(thresholder.curve_) <= 1000
    assert thresholder.curve_["loss"].min() == thresholder.validation_loss_
    assert thresholder.loss(rows.scores, rows.y, sensitive_features=rows.groups) == pytest.approx(
        thresholder.validation_loss_
    )
    with pytest.raises(ValueError, match="would ignore the weights"):
        rows.fit(thresholder.set_params(loss_function=lambda y_true, y_pred: 0))


def test_cost_follows_the_class_order(biased_rows):
    text_labels = biased_rows._replace(y=np.where(biased_rows.y, "approved", "denied"))
    first = biased_rows.fit(FairnessThresholder(loss_function="classifcost", cost=[[0, 1], [9, 0]]))
    second = text_labels.fit(
        FairnessThresholder(loss_function="cost", cost=[[0, 9], [1, 0]], pos_label="approved")
    )
    assert (first.threshold_, first.validation_loss_) == (
        second.threshold_,
        second.validation_loss_,
    )


def test_default_range_includes_a_ratio_of_exactly_four_fifths():
    scores = np.r_[[0.9] * 15, [0.1] * 6, [0.9] * 4, [0.1] * 3]  # 15/21 and 4/7
    thresholder = FairnessThresholder().fit(
        scores, scores > 0.5, sensitive_features=[0] * 21 + [1] * 7
    )
    assert (4 / 7) / (15 / 21) < 0.8
    assert thresholder.status_ == "already_fair"


def test_threshold_is_the_midpoint_of_adjacent_certainties():
    scores = [0.9, 0.9, 0.1, 0.62, 0.4, 0.2]
    groups = list("rrrnnn")
    thresholder = FairnessThresholder(reference_groups="r").fit(
        scores, [1, 1, 0, 1, 1, 0], sensitive_features=groups
    )
    assert thresholder.threshold_ == pytest.approx(0.7)
    low = 1 - np.nextafter(0.6, 1)
    thresholder.fit([0.9, 0.9, 0.1, 0.62, 0.4, low], [1, 1, 0, 1, 1, 0], sensitive_features=groups)
    assert_array_equal(thresholder.predict([0.4, low], sensitive_features=["n", "n"]), [1, 0])


def test_fit_follows_on_infeasible_if_no_threshold_is_in_range():
    rows = ScoredRows(
        scores=[0.9, 0.8, 0.1, 0.3, 0.2], y=[1, 1, 0, 1, 0], groups=list("rrrnn"), weights=None
    )
    thresholder = FairnessThresholder(bias_metric="spd")
    with pytest.warns(InfeasibleConstraintWarning, match=r"closest value is -0.1667.*applied"):
        assert rows.fit(thresholder).bias_metric_value_ == pytest.approx(-1 / 6)
    with pytest.warns(
        InfeasibleConstraintWarning, match=r"closest value is -0.1667.*decisions are unchanged"
    ):
        rows.fit(thresholder.set_params(on_infeasible="keep"))
    assert (thresholder.status_, thresholder.threshold_) == ("infeasible", None)
    assert_array_equal(
        thresholder.predict(rows.scores, sensitive_features=rows.groups), [1, 1, 0, 0, 0]
    )
    with pytest.raises(ValueError, match=r"closest value is -0.1667"):
        rows.fit(thresholder.set_params(on_infeasible="raise"))
    with pytest.raises(ValueError, match="nonreference side has no positive labels"):
        rows._replace(y=[1, 1, 0, 0, 0]).fit(FairnessThresholder(bias_metric="eod"))


def test_fixed_threshold_favors_the_lower_selection_rate_and_needs_no_y(biased_rows):
    X = np.log(biased_rows.scores / (1 - biased_rows.scores))[:, None]
    model = LogisticRegression().fit(X, biased_rows.y)
    thresholder = FairnessThresholder(model, threshold=0.6, reference_groups=1).fit(
        X, sensitive_features=biased_rows.groups
    )
    assert (thresholder.favor_, thresholder.validation_loss_) == ("reference", None)
    expected = oracles.apply_reject_option(
        model.predict_proba(X)[:, 1], biased_rows.groups == 1, 0.6
    )
    assert_array_equal(thresholder.predict(X, sensitive_features=biased_rows.groups), expected)
    assert (
        thresholder.set_params(bias_metric="eod")
        .fit(X, sensitive_features=biased_rows.groups)
        .plot()
        .lines
    )
    with pytest.raises(ValueError, match="reference side has no positive labels"):
        thresholder.fit(X, 1 - biased_rows.groups, sensitive_features=biased_rows.groups)
    with pytest.raises(ValueError, match="classes are unknown"):
        FairnessThresholder(threshold=0.6).fit(
            biased_rows.scores, sensitive_features=biased_rows.groups
        )
    with pytest.raises(ValueError, match="threshold must"):
        biased_rows.fit(FairnessThresholder(threshold=0.4))


def test_decision_function_gives_the_same_result_as_probabilities(biased_rows):
    logit_rows = biased_rows._replace(scores=np.log(biased_rows.scores / (1 - biased_rows.scores)))
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        logit_rows.fit(FairnessThresholder())
    first = biased_rows.fit(FairnessThresholder())
    second = logit_rows.fit(FairnessThresholder(response_method="decision_function"))
    assert (first.bias_metric_value_, first.validation_loss_) == (
        second.bias_metric_value_,
        second.validation_loss_,
    )


def test_fit_requires_cutoff_for_a_model_with_another_decision_threshold(biased_rows):
    X = biased_rows.scores[:, None]
    tree = DecisionTreeClassifier(max_depth=3).fit(X, biased_rows.y)
    cutoff = np.unique(tree.predict_proba(X)[:, 1])[2]  # Some scores equal the cutoff.
    model = FixedThresholdClassifier(tree, threshold=cutoff).fit(X, biased_rows.y)
    rows = biased_rows._replace(scores=X)
    with pytest.raises(ValueError, match="Set cutoff"):
        rows.fit(FairnessThresholder(model))
    thresholder = rows.fit(FairnessThresholder(model, cutoff=cutoff, bias_metric_range=(0, np.inf)))
    assert_array_equal(thresholder.predict(X, sensitive_features=rows.groups), model.predict(X))
    shifted = FairnessThresholder(cutoff=0.3, threshold=0.6, favor="reference").fit(
        [0.1, 0.9], [0, 1], sensitive_features=[0, 1]
    )
    assert_array_equal(
        shifted.predict([0.15, 0.25, 0.35, 0.45], sensitive_features=[0, 0, 1, 1]), [0, 1, 0, 1]
    )


def test_fit_reports_and_warns_of_groups_out_of_range_after_pooling(biased_rows):
    groups = np.where(biased_rows.groups == 0, "a", np.where(biased_rows.scores < 0.15, "b", "c"))
    with pytest.warns(PooledGroupsWarning, match=r"'b'.*ThresholdOptimizer"):
        thresholder = biased_rows._replace(groups=groups).fit(FairnessThresholder())
    assert thresholder.status_ == "pooled_only"
    decisions = thresholder.predict(biased_rows.scores, sensitive_features=groups)
    rates = oracles.compute_group_rates(
        "selection_rate", biased_rows.y, decisions, groups, biased_rows.row_weights
    )
    assert_allclose(thresholder.groups_["di"], rates / rates[0])


@pytest.fixture(scope="module")
def age_band_table(adult):
    """The biases of the groups "young" and "middle" cancel when the groups are pooled."""
    X = adult[["age", "education-num", "capital-gain"]]
    y = adult["class"] == ">50K"
    model = DecisionTreeClassifier(max_depth=6, random_state=0).fit(X, y)
    bands = pd.cut(X["age"], [0, 25, 40, 61, 99], labels=["young", "adult", "middle", "old"])
    return pd.DataFrame({"score": model.predict_proba(X)[:, 1], "band": bands.astype(str), "y": y})


def test_status_is_pooled_only_if_individual_groups_are_out_of_range(
    age_band_table, convert_container
):
    thresholder = FairnessThresholder(sensitive_feature_ids=["band"], bias_metric_range=(0.7, 1.6))
    with pytest.warns(PooledGroupsWarning, match="'young'") as caught:
        thresholder.fit(convert_container(age_band_table), "y")
    assert (thresholder.status_, thresholder.threshold_) == ("pooled_only", None)
    assert_array_equal(thresholder.predict(age_band_table), age_band_table["score"] > 0.5)
    assert len(caught) == 1
    assert not re.search(r"\bfair\b", str(caught[0].message))
    with pytest.raises(ValueError, match="'young'"):
        thresholder.set_params(on_infeasible="raise").fit(convert_container(age_band_table), "y")


def test_explicit_reference_groups_change_the_status_but_not_the_decisions(age_band_table):
    options = {"sensitive_feature_ids": ["band"], "bias_metric_range": (0.7, 1.6)}
    explicit = FairnessThresholder(reference_groups="adult", on_infeasible="raise", **options)
    default = FairnessThresholder(**options)
    assert [
        thresholder.fit(age_band_table, "y").status_ for thresholder in (explicit, default)
    ] == [
        "already_fair",
        "pooled_only",
    ]
    assert_array_equal(default.predict(age_band_table), explicit.predict(age_band_table))


def test_curve_is_downsampled_and_contains_the_selected_threshold(biased_rows):
    curve = (thresholder := biased_rows.fit(FairnessThresholder())).curve_
    assert list(curve) == ["direction", "threshold", "metric", "loss"]
    assert 900 < len(curve) <= 1000
    assert curve.query("threshold == @thresholder.threshold_")["loss"].tolist() == [
        thresholder.validation_loss_
    ]


def test_confidence_keeps_the_interval_in_range_or_warns(biased_rows):
    uncertified, certified = (
        biased_rows.fit(FairnessThresholder(confidence=level)) for level in (None, 0.95)
    )
    assert (
        uncertified.bias_metric_interval_[0]
        < 0.8
        <= certified.bias_metric_interval_[0]
        < certified.bias_metric_interval_[1]
        <= 1.25
    )
    assert certified.validation_loss_ >= uncertified.validation_loss_
    with pytest.warns(InfeasibleConstraintWarning, match="too few rows"):
        small_sample_fit = biased_rows.select_rows(slice(100)).fit(certified)
    assert small_sample_fit.status_ == "infeasible"
    assert 0.75 < small_sample_fit.bias_metric_value_ < 1.25


@ignore_warnings(*SEARCH_WARNINGS)
def test_default_reference_is_never_an_unknown_group():
    random = np.random.default_rng(0)
    groups = np.repeat(["Unknown", "Male", "Female"], [300, 200, 100])
    scores = random.random(len(groups))
    y = random.random(len(groups)) < scores
    fitted = FairnessThresholder().fit(scores, y, sensitive_features=groups)
    assert fitted.reference_groups_ == ["Male"]
