"""Dask input that is read from files gives the in-memory result, row for row."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from datasets import APPLICANTS, applicant_frames
from evenhand.exceptions import UndefinedMetricWarning
from expected_warnings import ignore_warnings
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from registry import Capability, compute_array, get_entry, parametrize_entries
from strategies import make_dask_partitions, partition_boundaries

FEW_EXAMPLES = settings(max_examples=settings().max_examples // 15)
FRAME = APPLICANTS.assign(weight=np.resize([0.5, 1.0, 2.25], len(APPLICANTS)))
#: Dask merges Parquet files if few of their columns are read.
UNUSED_COLUMNS = {f"unused_{index}": 0.0 for index in range(20)}


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def write_files(frame, directory):
    """Write 8 CSV and 8 Parquet files without an index, so that each is numbered from 0."""
    for index, rows in enumerate(np.array_split(frame.index, 8)):
        part = frame.loc[rows].assign(**UNUSED_COLUMNS)
        part.to_csv(directory / f"{index}.csv", index=False)
        part.to_parquet(directory / f"{index}.parquet", index=False)
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_files(FRAME, tmp_path_factory.mktemp("applicants"))


def read_csv(directory):
    return dd.read_csv(f"{directory}/*.csv")


def read_parquet(directory):
    return dd.read_parquet(f"{directory}/*.parquet")


def read_parquet_columns(directory):
    return dd.read_parquet(
        f"{directory}/*.parquet", columns=["a", "b", "sex", "score", "decision", "y", "id"]
    )


def merge_with_lookup(table):
    lookup = dd.from_pandas(pd.DataFrame({"id": FRAME["id"], "region": 1}), npartitions=3)
    return table.merge(lookup, on="id", broadcast=False)


READERS = {"CSV": read_csv, "Parquet": read_parquet, "Parquet columns": read_parquet_columns}
OPERATIONS = {
    "repartition": lambda table: table.repartition(partition_size="2kB"),
    "random_split": lambda table: table.random_split([0.3, 0.7], random_state=0)[1],
    "sample": lambda table: table.sample(frac=0.7, random_state=0),
    "filter": lambda table: table[(table["id"] < 140) | (table["id"] > 310)],
    "categorize": lambda table: table.categorize(["sex"]),
    "nlargest": lambda table: table.nlargest(400, "id"),
    "shuffle": lambda table: table.shuffle("id", ignore_index=True),
    "sort_values": lambda table: table.sort_values("b"),
    "set_index": lambda table: table.set_index("id", drop=False),
    "merge": merge_with_lookup,
}
#: One entry for each way in which rows are read.
READING_ENTRIES = [
    "CorrelationRemover",
    "DisparateImpactRemover",
    "FairnessMetrics",
    "MetricFrame",
    "ThresholdOptimizer scores",
    "FairnessThresholder fitted",
]


def assert_assignment_matches_memory(entry, fitted, table):
    """Assign the lazy output to `table`, and compare each row with its in-memory output."""
    output = entry.apply(fitted, table)
    assert dask.is_dask_collection(output)
    columns = [output] if output.ndim == 1 else [output[name] for name in output.columns]
    names = [f"output_{index}" for index in range(len(columns))]
    assigned = table.assign(**dict(zip(names, columns, strict=True)))
    rows = table.compute().reset_index(drop=True)
    expected = compute_array(entry.apply(fitted, rows)).reshape(len(rows), -1)
    # A selection of columns makes Dask plan the query differently.
    for selection in (assigned, assigned[["id", *names]]):
        result = selection.compute().reset_index(drop=True).sort_values("id")
        assert_allclose(result[names].to_numpy(float), expected[rows["id"].argsort()], atol=1e-12)


@parametrize_entries(Capability.DASK)
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_result_from_files_equals_memory(entry, directory, read):
    table = read(directory)
    entry.assert_equivalent(entry.run(table), entry.run(table.compute().reset_index(drop=True)))


@pytest.mark.parametrize("label", READING_ENTRIES)
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_result_after_a_dask_operation_is_that_of_its_computed_rows(label, directory, operation):
    entry = get_entry(label)
    table = operation(read_parquet_columns(directory))
    entry.assert_equivalent(entry.run(table), entry.run(table.compute().reset_index(drop=True)))


@ignore_warnings(UndefinedMetricWarning)
@parametrize_entries(Capability.DASK)
@settings(max_examples=settings().max_examples // 30)
@given(applicant_frames(), partition_boundaries(600))
def test_result_is_equal_for_any_partitions(entry, synchronous_dask, frame, boundaries):
    entry.assert_equivalent(
        entry.run(make_dask_partitions(frame, boundaries), frame), entry.run(frame, frame)
    )


@parametrize_entries(where=lambda entry: Capability.DASK not in entry.capabilities)
def test_fit_without_dask_support_raises(entry, directory):
    with pytest.raises(ValueError, match=r"must be fitted already|must be in memory"):
        entry.build(read_csv(directory))


@parametrize_entries(Capability.ROW_OUTPUT)
@FEW_EXAMPLES
@given(applicant_frames(), st.sampled_from(list(READERS)))
def test_assigned_output_equals_memory(entry, tmp_path_factory, frame, reader):
    directory = write_files(frame, tmp_path_factory.mktemp("example"))
    assert_assignment_matches_memory(entry, entry.build(frame), READERS[reader](directory))


@pytest.mark.parametrize(
    "label", ["DependenceRemover", "ThresholdOptimizer scores", "GroupBlindOptimizer fitted"]
)
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_assigned_output_equals_memory_after_a_dask_operation(label, directory, operation):
    entry = get_entry(label)
    table = operation(read_parquet_columns(directory))
    assert_assignment_matches_memory(entry, entry.build(APPLICANTS), table)


@parametrize_entries(Capability.ROW_OUTPUT)
def test_output_takes_a_dict_of_dask_columns(entry, directory):
    table = read_csv(directory)
    fitted = entry.build(APPLICANTS)
    output = entry.apply(fitted, {name: table[name] for name in APPLICANTS})
    assert_allclose(
        compute_array(output), compute_array(entry.apply(fitted, table.compute())), atol=1e-12
    )
