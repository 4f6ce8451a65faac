"""What an estimator reports or promises is what its output does, also on difficult data."""

import numpy as np
import pandas as pd
import pytest
from datasets import APPLICANTS, FEATURES, TRAITS, applicant_frames, make_applicant_frame
from evenhand.postprocessing import trade_off_curve
from hypothesis import given, settings
from numpy.testing import assert_allclose
from registry import TABLE_COLUMNS, Capability, compute_array, parametrize_entries
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

SOME_EXAMPLES = settings(max_examples=settings().max_examples // 3)
#: Three standard errors of the difference of two AUCs on 3,000 test rows.
AUC_NOISE = 0.04


def get_selection_probabilities(entry, fitted, frame):
    if getattr(fitted, "randomized", False):
        return fitted.predict_proba(frame["score"], sensitive_features=frame["sex"])[:, 1]
    return compute_array(entry.apply(fitted, frame))


def get_fit_arguments(entry, frame):
    if "score" in entry.columns:
        return {"X": frame["score"], "y": frame["y"], "sensitive_features": frame["sex"]}
    return {"X": frame[TABLE_COLUMNS], "y": frame["y"]}


@parametrize_entries(where=lambda entry: entry.get_reported_rates)
@SOME_EXAMPLES
@given(applicant_frames())
def test_reported_rates_and_status_are_those_of_predict(entry, frame):
    fitted = entry.build(frame)
    selected = pd.Series(get_selection_probabilities(entry, fitted, frame))
    rates = selected.groupby(frame["sex"]).mean()
    assert_allclose(entry.get_reported_rates(fitted), rates, atol=1e-9)
    if fitted.status_ == "infeasible":
        return
    if hasattr(fitted, "bias_metric_range_"):
        side_rates = selected.groupby(frame["sex"].isin(fitted.reference_groups_)).mean()
        low, high = fitted.bias_metric_range_
        assert low - 1e-9 <= side_rates[False] / side_rates[True] <= high + 1e-9
        return
    strata = frame["y"] if fitted.constraints == "equalized_odds" else np.zeros(len(frame))
    gaps = selected.groupby([strata, frame["sex"]]).mean().groupby(level=0).agg(np.ptp)
    assert gaps.max() <= (fitted.tol or 0) + 1e-9
    assert selected.mean() <= (fitted.budget or 1) + 1 / len(frame) + 1e-9


@parametrize_entries(
    where=lambda entry: entry.get_reported_rates and hasattr(entry.estimator, "tol")
)
@settings(max_examples=settings().max_examples // 10)
@given(applicant_frames())
def test_trade_off_table_is_that_of_predict(entry, frame):
    arguments = get_fit_arguments(entry, frame)
    curve = trade_off_curve(entry.estimator, tols=[0.05, 0.3], **arguments)
    columns = ["gap", "accuracy", "selection_rate"]
    assert_allclose(curve.evaluate(**arguments)[columns], curve.table[columns], atol=1e-9)
    for point in curve.table.itertuples():
        selected = get_selection_probabilities(entry, curve.estimator(point.tol), frame)
        assert point.selection_rate == pytest.approx(selected.mean())
        assert point.accuracy == pytest.approx(np.where(frame["y"], selected, 1 - selected).mean())


@parametrize_entries(where=lambda entry: hasattr(entry.estimator, "score"))
def test_score_is_the_accuracy_of_predict(entry):
    fitted = entry.build(APPLICANTS)
    arguments = get_fit_arguments(entry, APPLICANTS)
    if hasattr(fitted, "randomized"):
        arguments["row_ids"] = APPLICANTS["id"]
    y = arguments.pop("y")
    assert fitted.score(y=y, **arguments) == pytest.approx(
        np.mean(fitted.predict(**arguments) == y)
    )


def measure_group_auc(features, is_male):
    """Return the test-set AUC of boosted trees that predict the group from `features`."""
    model = HistGradientBoostingClassifier(max_iter=20, learning_rate=0.4, max_leaf_nodes=63)
    model.fit(features[::2], is_male[::2])
    return roc_auc_score(is_male[1::2], model.predict_proba(features[1::2])[:, 1])


def check_group_auc_does_not_rise(entry, frame, passes_row_ids):
    is_training = frame["id"] % 3 == 0
    fitted = entry.build(frame[is_training | ~frame["sex"].isin(["Male", "Female"])])
    new_rows = frame[~is_training]
    row_ids = new_rows["id"] if passes_row_ids else None
    output = fitted.transform(new_rows[TABLE_COLUMNS], row_ids=row_ids)
    is_male = (new_rows["sex"] == "Male").to_numpy()
    before = measure_group_auc(new_rows[FEATURES].to_numpy(), is_male)
    assert measure_group_auc(output, is_male) <= before + AUC_NOISE


@parametrize_entries(Capability.HIDES_GROUP)
@pytest.mark.parametrize("passes_row_ids", [False, True])
@pytest.mark.parametrize("trait", TRAITS)
def test_repair_does_not_raise_the_group_auc(entry, trait, passes_row_ids):
    check_group_auc_does_not_rise(entry, make_applicant_frame(9000, traits=[trait]), passes_row_ids)


@parametrize_entries(Capability.HIDES_GROUP)
@pytest.mark.parametrize("passes_row_ids", [False, True])
@settings(max_examples=settings().max_examples // 10)
@given(applicant_frames(9000))
def test_repair_does_not_raise_the_group_auc_for_any_traits(entry, passes_row_ids, frame):
    check_group_auc_does_not_rise(entry, frame, passes_row_ids)
