"""Whitespace and Unicode form never distinguish values. Other near-duplicates raise."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import APPLICANTS, FEATURES
from entry_points import fit_on_score_column, predict_from_score_column
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder
from evenhand.preprocessing import CorrelationRemover
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose
from registry import RecordedModel
from sklearn.linear_model import LogisticRegression

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS)
EQUIVALENT_SPELLINGS = [
    "Male ",
    " Male",
    "\tMale\n",
    "\N{NO-BREAK SPACE}Male",
    "\uff2d\uff41\uff4c\uff45",
]
NEAR_DUPLICATES = [
    ("Male", "male"),
    ("Male", "Male."),
    ("Male", "Male,"),
    ("Male", "MALE;"),
    ("Non binary", "Non-binary"),
    ("Non-binary", "Non_binary"),
]
STRING_LABELED = APPLICANTS.assign(
    **{name: APPLICANTS[name].map({0: "no", 1: "yes"}).astype(object) for name in ("y", "decision")}
)


def replace_in_last_rows(rows, column, old, new):
    """Replace `old` by `new` in the last fifth, which on Dask is a different partition."""
    rows = rows.copy()
    rows.loc[(rows[column] == old) & (rows.index >= 0.8 * len(rows)), column] = new
    return rows


def expect_error_naming(*values):
    """Expect an error that names all of `values`."""
    patterns = [repr(value).replace(".", r"\.") for value in values]
    return pytest.raises(
        ValueError, match="(?s)" + "".join(f"(?=.*{pattern})" for pattern in patterns)
    )


def count_group_sizes(groups):
    report = FairnessMetrics(np.ones(len(groups)), sensitive_features=groups).report(None, "count")
    return dict(zip(report["group"], report["count"], strict=True))


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]
)
def test_report_shows_the_first_spelling_stripped(container):
    groups = ["Re\N{COMBINING ACUTE ACCENT}union", "Réunion ", *EQUIVALENT_SPELLINGS]
    assert count_group_sizes(container(groups)) == {
        "Male": 5,
        "Re\N{COMBINING ACUTE ACCENT}union": 2,
    }


def test_report_shows_the_first_spelling_for_any_thread_timing():
    groups = np.array(["m2"] * 200_000, "U2")
    groups[:32_768] = "x"
    groups[32_767] = "m\N{SUPERSCRIPT TWO}"
    assert count_group_sizes(groups) == {"m\N{SUPERSCRIPT TWO}": 167_233, "x": 32_767}


def test_intersections_share_the_first_spelling_of_each_column():
    groups = {"area": ["m\N{SUPERSCRIPT TWO}", "m2", "m3", "m3"], "band": [1, 2, 1, 2]}
    frame = metrics.MetricFrame(
        metrics=metrics.selection_rate, y_true=None, y_pred=[1, 0, 0, 0], sensitive_features=groups
    )
    assert frame.by_group["m\N{SUPERSCRIPT TWO}"].tolist() == [1, 0]


def test_unused_category_beside_a_padded_one_is_no_group():
    groups = pd.Categorical(["c ", "a", "c", "a"], categories=["a", "b", "c", "c "])
    audit = FairnessMetrics([1, 0, 1, 1], sensitive_features=groups)
    report = audit.report(None, "selection_rate")
    assert report[["group", "selection_rate"]].to_numpy().tolist() == [["a", 0.5], ["c", 1.0]]


def test_audit_reports_pos_label_as_it_is_spelled():
    label = "\uff1d1"
    audit = FairnessMetrics([label, "no"], sensitive_features=[0, 1], pos_label=f"{label} ")
    assert audit.pos_label == label


def test_every_column_of_a_group_is_normalized():
    groups = pd.DataFrame({"sex": ["Male", " Male"], "race": ["Asian ", "Asian"]})
    for container in (groups, pd.Series(list(groups.itertuples(index=False, name=None)))):
        audit = FairnessMetrics([0, 1], sensitive_features=container, intersect=True)
        assert audit.report(None, "count")["group"].tolist() == [("Male", "Asian")]


def test_correlation_remover_accepts_any_spelling_in_any_batch():
    X = APPLICANTS[["sex", *FEATURES]]
    padded = X.replace({"sex": {"Male": " Male"}})
    single_batch = CorrelationRemover(sensitive_feature_ids=["sex"]).fit(X)
    batched = CorrelationRemover(sensitive_feature_ids=["sex"])
    batched.partial_fit(padded[:300]).partial_fit(X[300:])
    assert batched.categories_ == [["Female", "Male"]]
    assert_allclose(batched.transform(padded), single_batch.transform(X), atol=1e-12)
    with pytest.warns(MissingValueWarning):
        single_batch.fit(replace_in_last_rows(X, "sex", "Male", " "))
    assert single_batch.categories_ == [["Female", "Male", None]]


def test_parameters_may_spell_a_group_or_label_differently():
    fitted = fit_on_score_column(
        FairnessThresholder(reference_groups=" Female", pos_label="yes "), STRING_LABELED
    )
    assert (fitted.reference_groups_, fitted.status_) == (["Female"], "adjusted")
    audit = FairnessMetrics(
        STRING_LABELED["y"],
        sensitive_features=APPLICANTS["sex"],
        reference_group="Female ",
        pos_label=" yes",
    )
    assert audit.reference_group == "Female"
    assert audit.report("di")["di"][1] > 1


def test_predictions_are_spelled_as_the_labels_or_the_models_classes_are(make_postprocessor):
    padded = STRING_LABELED.assign(y=" " + STRING_LABELED["y"])
    for rows, classes in [
        (padded, [" no", " yes"]),
        (replace_in_last_rows(padded, "y", " yes", "yes"), [" no", "yes"]),
    ]:
        fitted = fit_on_score_column(make_postprocessor(pos_label="yes"), rows)
        assert (
            sorted(fitted.classes_)
            == sorted(set(predict_from_score_column(fitted, APPLICANTS)))
            == classes
        )
        assert (
            fitted.score(
                APPLICANTS["score"], STRING_LABELED["y"], sensitive_features=APPLICANTS["sex"]
            )
            > 0.6
        )
    X = APPLICANTS[FEATURES]
    groups = {"sensitive_features": APPLICANTS["sex"]}
    model = LogisticRegression().fit(X, padded["y"])
    fitted = make_postprocessor(model, pos_label="yes").fit(X, STRING_LABELED["y"], **groups)
    assert fitted.classes_.tolist() == sorted(set(fitted.predict(X, **groups))) == [" no", " yes"]


@pytest.mark.parametrize("pair", NEAR_DUPLICATES, ids=str)
def test_near_duplicates_raise_across_batches_and_within_each_column(pair):
    def build_audit(group):
        return FairnessMetrics([1], sensitive_features=[group])

    first, second = pair
    with expect_error_naming(*pair):
        count_group_sizes(list(pair))
    with expect_error_naming(*pair):
        build_audit(first) + build_audit(second)
    with expect_error_naming(*pair):
        build_audit(first).update([1], sensitive_features=[second])
    with expect_error_naming(*pair):
        metrics.selection_rate_difference(
            None, [0, 1], sensitive_features={"sex": list(pair), "band": [1, 2]}
        )
    remover = CorrelationRemover(sensitive_feature_ids=["g"])
    remover.partial_fit(pd.DataFrame({"g": [first], "z": [1.0]}))
    for method in (remover.partial_fit, remover.transform):
        with expect_error_naming(*pair):
            method(pd.DataFrame({"g": [second], "z": [1.0]}))


@pytest.mark.parametrize("handle_unknown", ["error", "ignore"])
def test_predict_never_ignores_a_near_duplicate_group(
    make_postprocessor, convert_container, handle_unknown
):
    fitted = fit_on_score_column(make_postprocessor(handle_unknown=handle_unknown), APPLICANTS)
    with expect_error_naming("Male", "Male."):
        predict_from_score_column(
            fitted, convert_container(APPLICANTS.replace({"sex": {"Male": "Male."}}))
        )


@pytest.mark.parametrize(
    "pair",
    [("A+", "A-"), ("<=50K", ">50K"), ("1.5", "15"), ("1-5", "15"), ("-1", "1"), ("A", "A-")],
)
def test_distinct_codes_are_not_merged(pair):
    assert count_group_sizes(list(pair)) == dict.fromkeys(pair, 1)


def test_different_columns_may_have_near_duplicate_values():
    groups = {"smokes": ["Yes", "No"], "drinks": ["no", "yes"]}
    assert metrics.selection_rate_difference(None, [0, 1], sensitive_features=groups) == 1


@pytest.mark.parametrize("name", ["accuracy_score_difference", "accuracy_score_ratio"])
@pytest.mark.parametrize("column", ["y", "decision"])
def test_accuracy_raises_for_two_encodings_of_the_same_labels(convert_container, name, column):
    rows = convert_container(APPLICANTS.assign(**{column: 2 * APPLICANTS[column] - 1}))
    with pytest.raises(ValueError, match=r"labels|cod"):
        getattr(metrics, name)(rows["y"], rows["decision"], sensitive_features=rows["sex"])
    scorer = metrics.make_fairness_scorer(name, sensitive_feature_ids=["sex"])
    with pytest.raises(ValueError, match=r"labels|cod"):
        scorer(RecordedModel(), rows, rows["y"])
