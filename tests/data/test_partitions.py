"""Dask inputs are aligned by row for any partitioning, and only the required data is read."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest
from dask.sizeof import sizeof
from datasets import APPLICANTS, FEATURES
from entry_points import compute_to_numpy, fit_on_score_column, predict_from_score_column
from evenhand.metrics import FairnessMetrics, MetricFrame, demographic_parity_difference
from evenhand.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_array_equal
from registry import get_entry
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytestmark = [pytest.mark.usefixtures("synchronous_dask"), ignore_warnings(*SHORT_FIT_WARNINGS)]


@pytest.mark.parametrize("lazy", ["scores", "groups", "both"])
@pytest.mark.parametrize("order", ["shuffled", "partitions swapped"])
def test_predict_raises_for_groups_in_another_index_order(
    make_postprocessor, convert_to_dask, lazy, order
):
    fitted = fit_on_score_column(make_postprocessor(), APPLICANTS)
    scores = APPLICANTS["score"]
    reordered_index = np.roll(APPLICANTS.index, 300)
    if order == "shuffled":
        reordered_index = np.random.default_rng(0).permutation(reordered_index)
    groups = APPLICANTS["sex"].iloc[reordered_index]
    scores = scores if lazy == "groups" else convert_to_dask(scores)
    groups = groups if lazy == "scores" else convert_to_dask(groups)
    for name in ("predict", "predict_proba"):
        if hasattr(fitted, name):
            with pytest.raises(ValueError, match="different orders"):
                compute_to_numpy(getattr(fitted, name)(scores, sensitive_features=groups))
    with pytest.raises(ValueError, match="different orders"):
        fitted.score(scores, APPLICANTS["y"].to_numpy(), sensitive_features=groups)


def test_predict_aligns_groups_with_a_different_index_by_position(
    make_postprocessor, convert_to_dask
):
    fitted = fit_on_score_column(make_postprocessor(), APPLICANTS)
    rows = {
        "score": convert_to_dask(APPLICANTS["score"]),
        "sex": APPLICANTS["sex"].set_axis(APPLICANTS.index + 1000),
    }
    assert_array_equal(
        predict_from_score_column(fitted, rows), predict_from_score_column(fitted, APPLICANTS)
    )


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("as_array", ["decision", "sex"])
def test_metric_on_shuffled_columns_is_correct_or_raises(method, as_array):
    numbers = APPLICANTS.assign(id=APPLICANTS.index, sex=APPLICANTS["sex"] == "Male")
    expected = demographic_parity_difference(
        None, APPLICANTS["decision"], sensitive_features=APPLICANTS["sex"]
    )
    for partition_count in range(4, 10):  # A disk shuffle gives a different row order on each run.
        rows = dd.from_pandas(numbers, npartitions=partition_count).shuffle(
            "id", shuffle_method=method
        )
        columns = {"decision": rows["decision"], "sex": rows["sex"]}
        columns[as_array] = columns[as_array].values
        try:
            actual = demographic_parity_difference(
                None, columns["decision"], sensitive_features=columns["sex"]
            )
        except ValueError:
            continue
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "run_entry_point",
    [
        lambda rows: demographic_parity_difference(None, rows["y"], sensitive_features=rows["sex"]),
        lambda rows: FairnessMetrics(rows["y"], sensitive_features=rows[["sex"]]),
        lambda rows: CorrelationRemover(sensitive_feature_ids=["sex"]).fit(rows[["sex", "a"]]),
        get_entry("FairnessThresholder scores").build,
        get_entry("PrototypeRepresentationLearner").build,
    ],
    ids=["difference", "FairnessMetrics", "remover", "thresholder", "learner"],
)
def test_entry_points_read_only_the_required_parquet_columns(tmp_path, run_entry_point):
    path = tmp_path / "rows.parquet"
    APPLICANTS.assign(unused=1.0).to_parquet(path)
    # With its page overwritten, the unused column cannot be read.
    unused = pq.read_metadata(path).row_group(0).column(APPLICANTS.shape[1])
    with path.open("r+b") as file:
        file.seek(unused.dictionary_page_offset)
        file.write(bytes(unused.total_compressed_size))
    rows = dd.read_parquet(path)
    with pytest.raises(OSError, match="page header"):
        rows.compute()
    assert len(rows[list(APPLICANTS)].compute()) == len(APPLICANTS)
    run_entry_point(rows)


@pytest.mark.parametrize("as_frame", [False, True])
def test_prototype_fit_reports_the_persisted_size_to_dask(monkeypatch, as_frame):
    values = np.random.default_rng(0).normal(size=(20_000, 40))
    sizes = []
    X = da.from_array(values, (5000, -1))
    X = dd.from_dask_array(X) if as_frame else X
    persist = dask.persist

    def persist_and_measure(*collections, **options):
        persisted = persist(*collections, **options)
        sizes.extend(map(sizeof, dask.compute(*persisted)))
        return persisted

    monkeypatch.setattr(dask, "persist", persist_and_measure)
    PrototypeRepresentationLearner(max_iter=1).fit(X, sensitive_features=values[:, 0] > 0)
    assert 0.9 < sum(sizes) / values.nbytes < 2.5


@pytest.fixture
def parquet_directory(tmp_path):
    """Eight files without an index. Dask merges them if few of their columns are read."""
    wide = APPLICANTS.assign(**{f"unused_{index}": 0.0 for index in range(9)})
    dd.from_pandas(wide.astype({"sex": "string"}), npartitions=8).to_parquet(
        tmp_path, write_index=False
    )
    return tmp_path


@pytest.mark.parametrize("source", ["list", "Dask array", "another read"])
def test_predict_stays_aligned_with_groups_from_another_source(
    make_postprocessor, parquet_directory, source
):
    table = dd.read_parquet(parquet_directory)
    table = table[(table["id"] < 100) | (table["id"] >= 300)]  # Two partitions are empty.
    rows = table.compute()
    other = dd.read_parquet(parquet_directory, columns=["id", "sex", "a", "b", "y", "decision"])
    groups = {
        "list": rows["sex"].tolist(),
        "Dask array": da.from_array(rows["sex"].to_numpy(str), 70),
        "another read": other[(other["id"] < 100) | (other["id"] >= 300)]["sex"],
    }[source]
    fitted = fit_on_score_column(make_postprocessor(), APPLICANTS)
    decisions = fitted.predict(table["score"], sensitive_features=groups)
    assert_array_equal(decisions.compute(), predict_from_score_column(fitted, rows))
    assert_array_equal(
        table.assign(p=decisions).compute()["p"], predict_from_score_column(fitted, rows)
    )
    with pytest.raises(ValueError, match="Inconsistent numbers of samples: 400 rows and 399"):
        fitted.predict(table["score"], sensitive_features=rows["sex"].tolist()[1:])


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_predict_raises_for_in_memory_groups_after_a_shuffle(make_postprocessor, method):
    table = dd.from_pandas(APPLICANTS, npartitions=4).shuffle("id", shuffle_method=method)
    with pytest.raises(ValueError, match="one run of a shuffle"):
        predict_from_score_column(
            fit_on_score_column(make_postprocessor(), APPLICANTS),
            {"score": table["score"], "sex": list(APPLICANTS["sex"])},
        )


def test_validation_rows_of_random_split_exclude_the_training_rows(parquet_directory):
    table = dd.read_parquet(parquet_directory, columns=["id", "sex"])
    training, validation = table.random_split([0.5, 0.5], random_state=0)
    frame = MetricFrame(
        metrics=lambda _, ids: set(ids),
        y_true=None,
        y_pred=validation["id"],
        sensitive_features=validation["sex"],
    )
    assert frame.overall == set(APPLICANTS["id"]) - set(training.compute()["id"])


def test_tasks_run_under_the_callers_scikit_learn_configuration(make_postprocessor):
    # The second step selects by name, so it requires the first to output a frame.
    model = make_pipeline(
        StandardScaler(), make_column_transformer(("passthrough", FEATURES)), LogisticRegression()
    )
    table = dd.from_pandas(APPLICANTS, npartitions=3)
    with dask.config.set(scheduler="threads"):
        with config_context(transform_output="pandas"):
            model.fit(APPLICANTS[FEATURES], APPLICANTS["y"])
            fitted = make_postprocessor(model, sensitive_feature_ids=["sex"]).fit(table, "y")
            expected = fitted.predict(APPLICANTS)
            decisions = fitted.predict(table)
        assert_array_equal(decisions.compute(), expected)
