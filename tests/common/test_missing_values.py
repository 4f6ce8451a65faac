"""A missing group or label follows the documented policy, and never passes silently."""

import numpy as np
import pandas as pd
import pytest
from datasets import APPLICANTS
from evenhand.exceptions import MissingValueWarning
from registry import Capability, MissingPolicy, compute_array, parametrize_entries

MISSING_SPELLINGS = [None, np.nan, pd.NA, "", " \t"]
MISSING_ROWS = APPLICANTS.index[::40]


def remove_values(column):
    frame = APPLICANTS.astype({"y": float})
    spellings = np.array(MISSING_SPELLINGS, object) if column == "sex" else [np.nan]
    frame.loc[MISSING_ROWS, column] = np.resize(spellings, len(MISSING_ROWS))
    return frame


def check_policy(entry, policy, table):
    if policy is MissingPolicy.ERROR:
        with pytest.raises(ValueError, match=r"missing.*\b15 rows"):
            entry.build(table)
    elif policy is MissingPolicy.UNUSED:
        entry.assert_equivalent(entry.run(table), entry.run(APPLICANTS))
    else:
        with pytest.warns(MissingValueWarning, match=r"\b15 (of 600 )?rows") as records:
            result = entry.build(table)
        assert sum(record.category is MissingValueWarning for record in records) == 1
        actual = compute_array(entry.apply(result, APPLICANTS))
        assert np.isfinite(actual).all()
        if policy is MissingPolicy.EXCLUDED:
            entry.assert_equivalent(
                actual, entry.run(APPLICANTS.drop(MISSING_ROWS)), folds_differ=True
            )


@parametrize_entries(Capability.GROUPS)
def test_missing_group_follows_the_policy(entry):
    check_policy(entry, entry.missing_group, remove_values("sex"))


@parametrize_entries(Capability.GROUPS | Capability.DASK)
def test_missing_group_follows_the_policy_on_dask(entry, convert_to_dask):
    check_policy(entry, entry.missing_group, convert_to_dask(remove_values("sex")))


@parametrize_entries()
def test_missing_label_follows_the_policy(entry):
    check_policy(entry, entry.missing_label, remove_values("y"))


@parametrize_entries(Capability.DASK)
def test_missing_label_follows_the_policy_on_dask(entry, convert_to_dask):
    check_policy(entry, entry.missing_label, convert_to_dask(remove_values("y")))


@parametrize_entries(Capability.ROW_OUTPUT)
@pytest.mark.parametrize("group", [*MISSING_SPELLINGS, "Other"], ids=repr)
def test_missing_or_unknown_group_after_fit_raises_unless_unused(entry, convert_container, group):
    fitted = entry.build(APPLICANTS)
    frame = APPLICANTS.copy()
    frame.loc[MISSING_ROWS, "sex"] = group
    if entry.names[0] in ("GroupBlindOptimizer", "PrototypeRepresentationLearner"):
        expected = compute_array(entry.apply(fitted, APPLICANTS))
        entry.assert_equivalent(
            compute_array(entry.apply(fitted, convert_container(frame))), expected
        )
    else:
        with pytest.raises(ValueError, match=r"'Other'|missing"):
            compute_array(entry.apply(fitted, convert_container(frame)))


@parametrize_entries(where=lambda entry: {"score", "decision"} & set(entry.columns))
def test_missing_score_or_decision_raises(entry):
    if entry.names == ("count",):
        assert entry.run(APPLICANTS.assign(decision=np.nan)) == len(APPLICANTS)
        return
    frame = APPLICANTS.astype({"decision": float})
    frame.loc[7, ["score", "decision"]] = np.nan
    with pytest.raises(ValueError, match=r"NaN|finite|missing"):
        entry.build(frame)
