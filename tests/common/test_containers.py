"""The container of the data changes no result, and the data is neither changed nor kept."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from datasets import APPLICANTS, TABLE_CONTAINERS
from evenhand.exceptions import MissingValueWarning
from expected_warnings import ignore_warnings
from registry import Capability, MissingPolicy, compute_array, parametrize_entries

WEIGHTED = APPLICANTS.assign(weight=np.resize([0.5, 1.0, 2.25], len(APPLICANTS)))


@ignore_warnings(MissingValueWarning)
@parametrize_entries()
@pytest.mark.parametrize("has_missing", [False, True], ids=["complete", "missing values"])
def test_result_is_equal_in_every_container(entry, has_missing):
    frame = WEIGHTED.copy()
    if has_missing:
        frame.loc[::40, "sex"] = None
        if entry.missing_label is not MissingPolicy.ERROR:
            frame["y"] = frame["y"].mask(frame.index % 17 == 0)
    expected = entry.run(frame)
    for name, convert in TABLE_CONTAINERS.items():
        np.testing.assert_allclose(entry.run(convert(frame)), expected, atol=1e-9, err_msg=name)


@parametrize_entries(Capability.ROW_OUTPUT)
def test_output_is_equal_for_every_container_after_fit(entry):
    fitted = entry.build(APPLICANTS)
    expected = compute_array(entry.apply(fitted, APPLICANTS))
    for name, convert in TABLE_CONTAINERS.items():
        actual = compute_array(entry.apply(fitted, convert(APPLICANTS)))
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@parametrize_entries()
def test_inputs_are_neither_changed_nor_kept(entry):
    table = {name: WEIGHTED[name].to_numpy(copy=True) for name in WEIGHTED}
    result = entry.build(table)
    entry.apply(result, table)
    pd.testing.assert_frame_equal(pd.DataFrame(table), WEIGHTED, check_dtype=False)
    references = [weakref.ref(column) for column in table.values()]
    del table
    if any(reference() is not None for reference in references):
        gc.collect()
    assert all(reference() is None for reference in references)


@parametrize_entries(where=lambda entry: "y" in entry.columns)
def test_pandas_inputs_in_different_orders_raise(entry):
    table = {name: APPLICANTS[name] for name in APPLICANTS}
    with pytest.raises(ValueError, match="different orders"):
        entry.build(table | {"y": APPLICANTS["y"].sample(frac=1, random_state=0)})


@parametrize_entries(where=lambda entry: {"sex", "a"} <= set(entry.columns))
def test_dict_of_pandas_columns_in_different_orders_raises(entry):
    table = {name: APPLICANTS[name] for name in APPLICANTS}
    with pytest.raises(ValueError, match="different orders"):
        entry.build(table | {"sex": APPLICANTS["sex"].sample(frac=1, random_state=0)})
