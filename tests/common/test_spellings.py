"""White space and Unicode form never distinguish values. Other near matches raise."""

import re

import numpy as np
import pytest
from datasets import APPLICANTS
from hypothesis import given, settings
from hypothesis import strategies as st
from registry import Capability, compute_array, parametrize_entries
from strategies import equivalent_strings, similar_strings

FEW_EXAMPLES = settings(max_examples=settings().max_examples // 20)
FULL_WIDTH_MALE = "\uff2d\uff41\uff4c\uff45"
MALE_SPELLINGS = ["Male ", " Male", "\tMale\n", "\N{NO-BREAK SPACE}Male", FULL_WIDTH_MALE]
TEXT_LABELS = APPLICANTS.assign(
    y=APPLICANTS["y"].map({0: "no", 1: "yes"}).astype(object),
    decision=APPLICANTS["decision"].map({0: "no", 1: "yes"}).astype(object),
)


def respell_values(frame, column, old, new_values):
    """Replace `old` in the last fifth, which on Dask is a partition of its own."""
    frame = frame.copy()
    rows = (frame[column] == old) & (frame.index >= 0.8 * len(frame))
    frame.loc[rows, column] = np.resize(new_values, rows.sum())
    return frame


def expect_error_naming(*values):
    pattern = "".join(f"(?=.*{re.escape(repr(value))})" for value in values)
    return pytest.raises(ValueError, match=f"(?s){pattern}")


def get_tables(entry, frame, convert_to_dask):
    return [frame, convert_to_dask(frame)] if Capability.DASK in entry.capabilities else [frame]


@parametrize_entries(Capability.GROUPS)
def test_group_spellings_give_one_group(entry, convert_to_dask):
    frame = respell_values(APPLICANTS, "sex", "Male", MALE_SPELLINGS)
    for table in get_tables(entry, frame, convert_to_dask):
        entry.assert_equivalent(entry.run(table), entry.run(APPLICANTS))


@parametrize_entries(Capability.GROUPS)
@FEW_EXAMPLES
@given(st.lists(equivalent_strings("Male"), min_size=1, max_size=4))
def test_any_spellings_of_a_group_give_one_group(entry, variants):
    frame = APPLICANTS.copy()
    is_male = frame["sex"] == "Male"
    frame.loc[is_male, "sex"] = np.resize(variants, is_male.sum())
    entry.assert_equivalent(entry.run(frame), entry.run(APPLICANTS))


@parametrize_entries(Capability.ROW_OUTPUT)
def test_group_spelling_may_change_after_fit(entry):
    fitted = entry.build(APPLICANTS)
    frame = respell_values(APPLICANTS, "sex", "Male", MALE_SPELLINGS)
    expected = compute_array(entry.apply(fitted, APPLICANTS))
    entry.assert_equivalent(compute_array(entry.apply(fitted, frame)), expected)


@parametrize_entries(Capability.LABELS)
def test_label_spellings_give_the_result_of_zero_and_one(entry, convert_to_dask):
    frame = respell_values(TEXT_LABELS, "y", "yes", [" yes"])
    frame = respell_values(frame, "decision", "no", ["\uff4eo "])
    for table in get_tables(entry, frame, convert_to_dask):
        entry.assert_equivalent(entry.run(table, pos_label="yes"), entry.run(APPLICANTS))


@parametrize_entries(Capability.GROUPS)
@FEW_EXAMPLES
@given(similar_strings("Male"))
def test_near_match_of_a_group_raises(entry, convert_to_dask, near_match):
    frame = respell_values(APPLICANTS, "sex", "Male", [near_match])
    for table in get_tables(entry, frame, convert_to_dask):
        with expect_error_naming("Male"):
            entry.build(table)


@parametrize_entries(Capability.LABELS)
def test_near_match_of_a_label_raises(entry, convert_to_dask):
    for table in get_tables(entry, TEXT_LABELS.replace({"no": "Yes"}), convert_to_dask):
        with expect_error_naming("yes", "Yes"):
            entry.build(table, pos_label="yes")


def get_reported_groups(result):
    """Return every group that a result shows, in whichever form it has."""
    for attribute in ("groups_", "rules_", "rates_"):
        if hasattr(result, attribute):
            groups = getattr(result, attribute)
            return groups if isinstance(groups, list) else groups["group"].tolist()
    if hasattr(result, "categories_"):
        return result.categories_[0]
    return (
        result.report()["group"].tolist()
        if hasattr(result, "report")
        else list(result.by_group.index)
    )


@parametrize_entries(
    Capability.PICKLE,
    where=lambda entry: entry.names[0] not in ("PrototypeRepresentationLearner", "trade_off_curve"),
)
@pytest.mark.parametrize("first", ["\uff1d1+1", "=1+1"])
def test_group_is_reported_in_its_first_spelling_stripped(entry, convert_to_dask, first):
    frame = APPLICANTS.replace({"sex": {"Male": f" {first}\t"}})
    frame = respell_values(frame, "sex", f" {first}\t", ["=1+1", "\uff1d1+1"])
    for table in get_tables(entry, frame, convert_to_dask):
        assert get_reported_groups(entry.build(table)) == [first, "Female"]
