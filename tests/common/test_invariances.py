"""Weights, row order, batch size, float width and threads change no result."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import threadpoolctl
from datasets import APPLICANTS, TRAITS, make_applicant_frame
from evenhand.exceptions import UndefinedMetricWarning
from expected_warnings import ignore_warnings
from numpy.testing import assert_array_equal
from registry import Capability, compute_array, parametrize_entries

FLOAT_COLUMNS = ["a", "b", "score"]
each_trait = pytest.mark.parametrize("traits", [(), *((trait,) for trait in TRAITS)], ids=str)


@parametrize_entries(Capability.WEIGHTS)
@pytest.mark.parametrize("traits", [(), ("tied",)], ids=str)
def test_integer_weights_equal_repeated_rows(entry, traits):
    frame = make_applicant_frame(traits=traits)
    counts = np.random.default_rng(0).integers(0, 4, len(frame))
    weighted = entry.run(frame.assign(weight=counts), frame)
    repeated = entry.run(frame.loc[frame.index.repeat(counts)], frame)
    entry.assert_equivalent(weighted, repeated, folds_differ=True)


@parametrize_entries(Capability.WEIGHTS)
def test_row_with_zero_weight_has_no_effect(entry):
    frame = APPLICANTS.assign(weight=np.resize([0.0, 1.0, 1.0], len(APPLICANTS)))
    changed = frame.copy()
    # A MetricFrame lists a group without weight, with the value NaN.
    group = "Other" if Capability.JSON in entry.capabilities else "Male"
    changed.loc[frame["weight"] == 0, ["sex", "a", "score", "y"]] = [group, 1e6, 1.0, 0]
    entry.assert_equivalent(entry.run(changed), entry.run(frame))


@parametrize_entries(Capability.WEIGHTS)
def test_weights_change_the_result(entry):
    weights = np.where((APPLICANTS["sex"] == "Male") == (APPLICANTS["a"] > 0.3), 4.5, 0.5)
    assert not np.allclose(entry.run(APPLICANTS.assign(weight=weights)), entry.run(APPLICANTS))


@ignore_warnings(UndefinedMetricWarning)
@parametrize_entries()
@pytest.mark.parametrize("trait", TRAITS)
def test_row_order_changes_no_result(entry, trait):
    if entry.fold_tolerance and trait == "tiny groups":
        pytest.skip("Row order seeds the folds, and the seed decides the rates of tiny groups.")
    frame = make_applicant_frame(traits=[trait])
    shuffled = frame.sample(frac=1, random_state=0, ignore_index=True)
    entry.assert_equivalent(entry.run(shuffled, frame), entry.run(frame, frame), folds_differ=True)


@parametrize_entries(Capability.ROW_OUTPUT)
@each_trait
def test_batch_size_changes_no_output(entry, traits):
    frame = make_applicant_frame(traits=traits)
    fitted = entry.build(frame)
    boundaries = [0, 1, 2, 2, 3, 10, 27, 300, 600]
    batches = [entry.apply(fitted, frame[start:stop]) for start, stop in pairwise(boundaries)]
    assert_array_equal(np.concatenate(batches), entry.apply(fitted, frame))


@parametrize_entries(Capability.ROW_OUTPUT)
def test_dict_of_scalars_is_one_row(entry):
    fitted = entry.build(APPLICANTS)
    record = APPLICANTS.iloc[3].to_dict()
    # Only X can be a dict: a bare score, group or id is a list of one value.
    vectors = ["id", *(("score", "sex") if "score" in entry.columns else ())]
    record |= {name: [record[name]] for name in vectors}
    assert_array_equal(entry.apply(fitted, record), entry.apply(fitted, APPLICANTS[3:4]))


@parametrize_entries(where=lambda entry: set(FLOAT_COLUMNS) & set(entry.columns))
def test_float32_input_equals_its_float64_values(entry):
    narrow = APPLICANTS.astype(dict.fromkeys(FLOAT_COLUMNS, np.float32))
    wide = narrow.astype(dict.fromkeys(FLOAT_COLUMNS, float))
    entry.assert_equivalent(entry.run(narrow, wide), entry.run(wide, wide), atol=1e-5)


@parametrize_entries(Capability.ROW_OUTPUT)
@pytest.mark.parametrize("fit_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("trait", ["tied", "repeated"])
def test_output_is_equal_for_float32_and_float64_after_fit(entry, fit_dtype, trait):
    wide = make_applicant_frame(traits=[trait]).round({"score": 2})
    narrow = wide.astype(dict.fromkeys(FLOAT_COLUMNS, np.float32))
    fitted = entry.build(narrow if fit_dtype is np.float32 else wide)
    outputs = [compute_array(entry.apply(fitted, frame)) for frame in (narrow, wide)]
    entry.assert_equivalent(*outputs, atol=1e-5)


@pytest.fixture(scope="module")
def large_frame():
    """More rows than one block of a parallel fold."""
    frame = make_applicant_frame(70_001)
    return frame.assign(weight=np.random.default_rng(0).random(len(frame)))


@parametrize_entries()
def test_thread_count_changes_no_bit(entry, large_frame):
    results = set()
    for thread_count in (1, 2, 5):
        with threadpoolctl.threadpool_limits(thread_count, user_api="evenhand"):
            results.add(entry.run(large_frame, large_frame).tobytes())
    assert len(results) == 1


@parametrize_entries(Capability.ROW_OUTPUT)
def test_concurrent_calls_give_the_serial_outputs(entry, large_frame):
    fitted = entry.build(APPLICANTS)
    state = pickle.dumps(fitted)
    batches = [large_frame[:row_count] for row_count in (1, 40_000, 100, 33_333)]
    expected = [entry.apply(fitted, batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda batch: entry.apply(fitted, batch), batches * 4))
    for actual, serial in zip(outputs, expected * 4, strict=True):
        assert_array_equal(actual, serial)
    assert pickle.dumps(fitted) == state
