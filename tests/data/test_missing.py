"""Unlabeled rows count wherever no label is required. Rows without a group warn or raise."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import APPLICANTS, FEATURES
from entry_points import compute_to_numpy, fit_on_score_column, predict_from_score_column
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning, PooledGroupsWarning, UnknownCategoryWarning
from evenhand.metrics import FairnessMetrics, make_fairness_scorer
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import PrototypeRepresentationLearner
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from registry import RecordedModel, get_entry
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

#: Declined applicants have no outcome.
LOANS = pd.DataFrame(
    {
        "y": [1, 1, 1, np.nan, 1, np.nan, np.nan, np.nan],
        "decision": [1, 1, 1, 0, 1, 0, 0, 0],
        "sex": list("mmmmffff"),
    }
)
#: Outcomes are known for those who were accepted, and for every fourth of the others.
PARTLY_LABELED = APPLICANTS.assign(
    y=APPLICANTS["y"].where((APPLICANTS["decision"] == 1) | (APPLICANTS.index % 4 == 0))
)
IS_LABELED = PARTLY_LABELED["y"].notna()
UNLABELED_MESSAGE = f"{sum(~IS_LABELED)} rows have no label"


def compute_disparity(name, rows):
    return getattr(metrics, name)(rows["y"], rows["decision"], sensitive_features=rows["sex"])


def compute_selection_rates(decisions):
    return pd.Series(decisions).groupby(APPLICANTS["sex"]).mean()


@pytest.mark.parametrize("rate", ["demographic_parity", "selection_rate"])
def test_parity_includes_unlabeled_rows_without_a_warning(convert_container, rate):
    rows = convert_container(LOANS)
    assert compute_disparity(f"{rate}_ratio", rows) == pytest.approx(1 / 3)
    assert compute_disparity(f"{rate}_difference", rows) == 0.5
    assert metrics.selection_rate(rows["y"], rows["decision"]) == 0.5
    scorer = make_fairness_scorer(f"{rate}_ratio", sensitive_feature_ids=["sex"])
    assert scorer(RecordedModel(), rows, rows["y"]) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "rate", ["equalized_odds", "accuracy_score", "false_positive_rate", "true_negative_rate"]
)
def test_label_dependent_rates_exclude_unlabeled_rows(convert_container, rate):
    with pytest.warns(MissingValueWarning, match=UNLABELED_MESSAGE) as caught:
        actual = compute_disparity(f"{rate}_difference", convert_container(PARTLY_LABELED))
    assert len(caught) == 1
    assert actual == pytest.approx(
        compute_disparity(f"{rate}_difference", PARTLY_LABELED[IS_LABELED])
    )


def test_fairness_metrics_includes_unlabeled_rows_in_sizes_and_selection_rates(convert_container):
    rows = convert_container(LOANS)
    with pytest.warns(MissingValueWarning, match="4 rows have no label"):
        audit = FairnessMetrics(
            rows["y"], rows["decision"], sensitive_features=rows["sex"], reference_group="m"
        )
    expected = {
        "spd": [-0.5, 0],
        "di": [1 / 3, 1],
        "count": [4, 4],
        "size_ratio": [0.5, 0.5],
        "selection_rate": [0.25, 0.75],
        "rejection_rate": [0.75, 0.25],
        "tp": [1, 3],
        "tn": [0, 0],
        "fn": [0, 0],
        "accuracy": [1, 1],
    }
    report = audit.report(list(expected)[:2], list(expected)[2:])
    assert_allclose(report[list(expected)], pd.DataFrame(expected))


@ignore_warnings(MissingValueWarning)
def test_intervals_use_the_same_rows_as_their_rates():
    def build_report(y, rows, metric):
        audit = FairnessMetrics(
            y, rows["decision"], sensitive_features=rows["sex"], reference_group="Male"
        )
        return audit.report(metric, confidence=0.9)

    pd.testing.assert_frame_equal(
        build_report(PARTLY_LABELED["y"], PARTLY_LABELED, "di"),
        build_report(None, PARTLY_LABELED, "di"),
    )
    pd.testing.assert_frame_equal(
        build_report(PARTLY_LABELED["y"], PARTLY_LABELED, "aaod"),
        build_report(PARTLY_LABELED["y"][IS_LABELED], PARTLY_LABELED[IS_LABELED], "aaod"),
    )


def test_fairness_metrics_without_predictions_excludes_unlabeled_rows(convert_container):
    rows = convert_container(LOANS)
    with pytest.warns(MissingValueWarning, match="4 rows have no label"):
        audit = FairnessMetrics(rows["y"], sensitive_features=rows["sex"])
    report = audit.report(None, ["count", "selection_rate"])
    assert report[["count", "selection_rate"]].to_numpy().tolist() == [[1, 1], [3, 1]]


@ignore_warnings(MissingValueWarning)
def test_thresholder_bounds_the_selection_rates_of_all_rows(convert_container):
    fitted = fit_on_score_column(FairnessThresholder(), convert_container(PARTLY_LABELED))
    decisions = predict_from_score_column(fitted, APPLICANTS)
    female, male = compute_selection_rates(decisions)
    assert 0.8 <= female / male == pytest.approx(fitted.bias_metric_value_)
    assert fitted.groups_["count"].tolist() == APPLICANTS.groupby("sex").size().tolist()
    loss = np.mean(decisions[IS_LABELED] != PARTLY_LABELED["y"][IS_LABELED])
    assert fitted.validation_loss_ == pytest.approx(loss)
    inputs = (PARTLY_LABELED["score"], PARTLY_LABELED["y"])
    groups = {"sensitive_features": PARTLY_LABELED["sex"]}
    assert fitted.loss(*inputs, **groups) == pytest.approx(loss)
    assert fitted.score(*inputs, **groups) == pytest.approx(1 - loss)


@ignore_warnings(MissingValueWarning)
def test_loss_function_receives_only_labeled_rows():
    def loss(y_true, y_pred, y_score):
        assert_array_equal(y_true, PARTLY_LABELED["y"][IS_LABELED])
        assert len(y_score) == len(y_pred) == len(y_true)
        return np.mean(y_true != y_pred)

    female, male = compute_selection_rates(
        predict_from_score_column(
            fit_on_score_column(FairnessThresholder(loss_function=loss), PARTLY_LABELED), APPLICANTS
        )
    )
    assert female / male >= 0.8 - 1e-12


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": 0.02, "randomized": False}])
def test_optimizer_bounds_the_selection_rates_of_all_rows(convert_container, options):
    fitted = fit_on_score_column(ThresholdOptimizer(**options), convert_container(PARTLY_LABELED))
    probabilities = fitted.predict_proba(APPLICANTS["score"], sensitive_features=APPLICANTS["sex"])[
        :, 1
    ]
    assert np.ptp(compute_selection_rates(probabilities)) <= options["tol"] + 1e-9
    assert_allclose(fitted.rules_["selection_rate"], compute_selection_rates(probabilities))
    assert fitted.rules_["count"].tolist() == APPLICANTS.groupby("sex").size().tolist()


@ignore_warnings(MissingValueWarning)
def test_fit_trains_on_labeled_rows_and_scores_others_with_the_final_model(make_postprocessor):
    X = PARTLY_LABELED[FEATURES]
    y = PARTLY_LABELED["y"]
    fitted = make_postprocessor(LogisticRegression()).fit(
        X, y, sensitive_features=PARTLY_LABELED["sex"]
    )
    model = LogisticRegression().fit(X[IS_LABELED], y[IS_LABELED])
    assert_allclose(fitted.estimator_.coef_, model.coef_)
    final_scores = model.predict_proba(X)[:, 1]
    scores = final_scores.copy()
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores[IS_LABELED] = cross_val_predict(
        model, X[IS_LABELED], y[IS_LABELED], cv=folds, method="predict_proba"
    )[:, 1]
    expected = fit_on_score_column(make_postprocessor(), PARTLY_LABELED.assign(score=scores))
    table = "groups_" if hasattr(fitted, "groups_") else "rules_"
    pd.testing.assert_frame_equal(getattr(fitted, table), getattr(expected, table))
    assert getattr(fitted, table)["count"].sum() == len(PARTLY_LABELED)


@pytest.mark.parametrize(
    "name", ["FairnessMetrics", "equalized_odds_ratio", "ThresholdOptimizer scores"]
)
@pytest.mark.parametrize(
    ("ungrouped_count", "unlabeled_count", "messages"),
    [
        (5, 0, ["Excluded 5 rows whose group is missing"]),
        (0, 1, ["1 row has no label"]),
        (5, 3, ["Excluded 5 rows whose group is missing", "3 rows have no label"]),
    ],
)
def test_missing_value_warning_counts_ungrouped_and_unlabeled_rows(
    convert_container, name, ungrouped_count, unlabeled_count, messages
):
    rows = APPLICANTS.astype({"y": float})
    rows.loc[rows.index[::100][:ungrouped_count], "sex"] = [None, np.nan, pd.NA, "", " \t"][
        :ungrouped_count
    ]
    rows.loc[rows.index[1::200][:unlabeled_count], "y"] = np.nan
    with pytest.warns(MissingValueWarning, match=messages[0]) as caught:
        get_entry(name).build(convert_container(rows))
    assert len(caught) == 1
    assert messages[-1] in str(caught[0].message)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, "", " "], ids=repr)
def test_predict_raises_with_the_count_of_missing_groups(
    make_postprocessor, convert_container, missing
):
    fitted = fit_on_score_column(make_postprocessor(), APPLICANTS)
    rows = APPLICANTS.copy()
    rows.loc[:36, "sex"] = missing
    rows = convert_container(rows)
    methods = [name for name in ("predict", "predict_proba") if hasattr(fitted, name)]
    scoring_methods = [name for name in ("score", "loss") if hasattr(fitted, name)]
    for name in methods + scoring_methods:
        inputs = [rows["score"], rows["y"]][: 1 + (name in scoring_methods)]
        with pytest.raises(ValueError, match=r"(?s)(?=.*missing).*\b37\b"):
            compute_to_numpy(getattr(fitted, name)(*inputs, sensitive_features=rows["sex"]))


def test_predict_raises_if_every_group_is_missing(make_postprocessor):
    fitted = make_postprocessor(sensitive_feature_ids=["sex"]).fit(
        APPLICANTS[["score", "sex"]], APPLICANTS["y"]
    )
    for missing in (None, "", np.nan):
        with pytest.raises(ValueError, match=r"(?s)(?=.*missing).*\b600\b"):
            fitted.predict(APPLICANTS[["score"]].assign(sex=missing))


def test_handle_unknown_ignore_keeps_baseline_predictions_and_warns(
    make_postprocessor, convert_container
):
    fitted = fit_on_score_column(make_postprocessor(handle_unknown="ignore"), APPLICANTS)
    rows = APPLICANTS.copy()
    expected = np.r_[
        APPLICANTS["decision"][:90], predict_from_score_column(fitted, APPLICANTS)[90:]
    ]
    assert not np.array_equal(expected, predict_from_score_column(fitted, APPLICANTS))
    rows.loc[:89, "sex"] = [None, "", "Other"] * 30
    with (
        pytest.warns(MissingValueWarning, match="missing in 60 rows.*baseline prediction"),
        pytest.warns(UnknownCategoryWarning, match="'Other'.* in 30 rows.*baseline prediction"),
    ):
        assert_array_equal(predict_from_score_column(fitted, convert_container(rows)), expected)


BAND = (APPLICANTS.index % 2).to_numpy(float, copy=True)
BAND[::50] = np.nan
PAIRS = pd.DataFrame({"sex": APPLICANTS["sex"], "band": BAND})


def make_group_tuples():
    return [(sex, float(band)) for sex, band in zip(APPLICANTS["sex"], BAND, strict=True)]


def make_arrow_scalars():
    return list(pa.array(APPLICANTS["sex"].mask(np.isnan(BAND), None).tolist()))


@ignore_warnings(PooledGroupsWarning, MissingValueWarning, *SHORT_FIT_WARNINGS)
@pytest.mark.parametrize(
    ("make_groups", "table"),
    [
        (make_group_tuples, PAIRS),
        (lambda: pd.Series(make_group_tuples()), PAIRS),
        (lambda: pd.MultiIndex.from_frame(PAIRS), PAIRS),
        (make_arrow_scalars, APPLICANTS["sex"].mask(np.isnan(BAND))),
    ],
    ids=["tuples", "series of tuples", "MultiIndex", "Arrow scalars"],
)
def test_group_with_a_missing_part_is_missing_as_in_a_table(make_groups, table):
    def compute_results(groups):
        group_arguments = {"sensitive_features": groups}
        learner = PrototypeRepresentationLearner(max_iter=3, random_state=0)
        return [
            metrics.demographic_parity_difference(None, APPLICANTS["decision"], **group_arguments),
            *FairnessMetrics(APPLICANTS["y"], intersect=True, **group_arguments).report(
                None, "count"
            )["count"],
            *FairnessThresholder()
            .fit(APPLICANTS["score"], APPLICANTS["y"], **group_arguments)
            .groups_["count"],
            *ThresholdOptimizer()
            .fit(APPLICANTS["score"], APPLICANTS["y"], **group_arguments)
            .rules_["threshold_0"],
            learner.fit(APPLICANTS[FEATURES], APPLICANTS["y"], **group_arguments).loss_,
        ]

    with pytest.warns(MissingValueWarning, match="Excluded 12 rows"):
        assert compute_results(make_groups()) == pytest.approx(compute_results(table))
