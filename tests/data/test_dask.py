"""On a cluster of worker processes, results equal those in memory."""

import itertools
import os
import signal

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from evenhand.exceptions import PooledGroupsWarning
from evenhand.metrics import (
    FairnessMetrics,
    demographic_parity_difference,
    equalized_odds_difference,
    make_fairness_scorer,
)
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import (
    CorrelationRemover,
    PrototypeRepresentationLearner,
    plot_correlations,
)
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import zero_one_loss
from tqdm.auto import tqdm

pytestmark = [
    ignore_warnings(PooledGroupsWarning, *SHORT_FIT_WARNINGS),
    pytest.mark.xdist_group("dask"),
]
FEATURES = ["age", "education-num", "hours-per-week"]
#: Two partitions are empty. The rows are sorted, so others lack some groups or a label.
PARTITION_BOUNDARIES = [0, 0, 20, 900, 900, 3000, 6000]


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def frame(adult):
    rows = adult[:6000].sort_values(["race", "class"], ignore_index=True)
    scaled = (rows[FEATURES] - rows[FEATURES].mean()) / rows[FEATURES].std()
    return scaled.assign(
        race=rows["race"].astype(str), y=rows["class"] == ">50K", w=rows["fnlwgt"] / 1e5
    )


@pytest.fixture(scope="module")
def lazy(frame):
    parts = [
        dask.delayed(frame[start:stop]) for start, stop in itertools.pairwise(PARTITION_BOUNDARIES)
    ]
    return dd.from_delayed(parts, meta=frame[:0])


def test_correlation_remover_matches_in_memory_result(frame, lazy):
    columns = ["race", *FEATURES]
    remover = CorrelationRemover(sensitive_feature_ids=["race", "age"])
    expected = clone(remover).fit(frame[columns], sample_weight=frame["w"])
    output = remover.fit(lazy[columns], sample_weight=lazy["w"]).transform(lazy[columns])
    assert isinstance(output, dd.DataFrame)
    # Refitting must not change the pending lazy result.
    remover.fit(frame[columns][:100])
    pd.testing.assert_frame_equal(
        output.compute(),
        expected.set_output(transform="pandas").transform(frame[columns]),
        check_column_type=False,
    )
    images = [
        plot_correlations(expected, X[columns]).axes[1].images[0].get_array() for X in (frame, lazy)
    ]
    assert_allclose(*images, atol=1e-12)


def test_correlation_remover_aligns_arrays_with_different_chunks(frame):
    X = frame[FEATURES].to_numpy(np.float32)
    sample_weight = frame["w"].to_numpy()
    remover = CorrelationRemover(sensitive_feature_ids=[0])
    expected = clone(remover).fit(X, sample_weight=sample_weight).transform(X)
    chunked = da.from_array(X, ((0, 2500, 3500), 2))
    for weights in (
        sample_weight,
        da.from_array(sample_weight, 700),
        dd.from_pandas(frame["w"], npartitions=4),
    ):
        output = remover.fit(chunked, sample_weight=weights).transform(chunked)
        assert (output.shape, output.dtype) == ((6000, 2), np.float32)
        assert_allclose(output.compute(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="Inconsistent numbers of samples"):
        remover.fit(chunked, sample_weight=sample_weight[1:])


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_prototype_learner_matches_in_memory_result(frame, lazy, init):
    learner = PrototypeRepresentationLearner(4, max_iter=10, random_state=0, init=init)
    expected, fitted = (
        clone(learner).fit(X[FEATURES], X["y"], sensitive_features=X["race"], sample_weight=X["w"])
        for X in (frame, lazy)
    )
    assert fitted.loss_ == pytest.approx(expected.loss_, rel=1e-9)
    memberships = fitted.transform(lazy[FEATURES])
    assert_allclose(memberships.compute(), expected.transform(frame[FEATURES]), atol=1e-7)
    assert_allclose(
        fitted.inverse_transform(memberships).compute(),
        memberships.compute() @ expected.prototypes_,
        atol=1e-6,
    )
    assert_allclose(
        fitted.predict_proba(lazy[FEATURES]).compute(),
        expected.predict_proba(frame[FEATURES]),
        atol=1e-7,
    )
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        unnamed = fitted.predict(lazy[FEATURES].to_dask_array())
    assert_array_equal(unnamed.compute(), expected.predict(frame[FEATURES]))
    assert fitted.score(lazy[FEATURES], lazy["y"]) == expected.score(frame[FEATURES], frame["y"])


@pytest.mark.parametrize(
    "postprocessor",
    [
        FairnessThresholder(loss_function=zero_one_loss),
        ThresholdOptimizer(prefit=True, randomized=False, tol=0.05),
    ],
)
def test_postprocessors_match_in_memory_result(frame, lazy, postprocessor):
    model = LogisticRegression().fit(frame[FEATURES], frame["y"])
    postprocessor.set_params(estimator=model, sensitive_feature_ids=["race"])
    expected, fitted = (
        clone(postprocessor).fit(X, "y", sample_weight=X["w"]) for X in (frame, lazy)
    )
    decisions = fitted.predict(lazy)
    assert isinstance(decisions, dd.Series)
    assert_array_equal(decisions.compute(), expected.predict(frame))
    assert not np.array_equal(expected.predict(frame), model.predict(frame[FEATURES]))
    assert fitted.score(lazy, "y") == pytest.approx(expected.score(frame, "y"))
    with pytest.raises(ValueError, match="must be fitted already"):
        FairnessThresholder(LogisticRegression(), sensitive_feature_ids=["race"]).fit(lazy, "y")


def test_random_draws_are_seeded_and_differ_between_partitions():
    fitted = ThresholdOptimizer().fit(
        [0.5, 0.5, 0.9, 0.1], [1, 0, 1, 0], sensitive_features=list("aabb")
    )
    inputs = {
        "X": da.full(400, 0.5, chunks=200),
        "sensitive_features": np.full(400, "a"),
        "random_state": 0,
    }
    first, second = dask.compute(fitted.predict(**inputs), fitted.predict(**inputs))
    assert_array_equal(first, second)
    assert 60 < np.sum(first[:200] != first[200:]) < 140


def test_metrics_match_in_memory_result(frame, lazy):
    def build_audit(X):
        return FairnessMetrics(
            X["y"], {"old": X["age"] > 0}, sensitive_features=X[["race"]], sample_weight=X["w"]
        )

    pd.testing.assert_frame_equal(
        *(build_audit(X).report("all", "all", 0.95) for X in (frame, lazy))
    )
    differences = [
        equalized_odds_difference(X["y"], X["age"] > 0, sensitive_features=X["race"])
        for X in (frame, lazy)
    ]
    assert differences[0] == differences[1]


def test_fit_transfers_no_rows_to_the_client(client, monkeypatch):
    X = da.random.default_rng(0).normal(size=(400_000, 8), chunks=100_000)
    sizes = []
    gather = client.gather

    def gather_and_measure(*args, **kwargs):
        result = gather(*args, **kwargs)
        sizes.append(len(cloudpickle.dumps(result)))
        return result

    monkeypatch.setattr(client, "gather", gather_and_measure)
    CorrelationRemover(sensitive_feature_ids=[0]).fit_transform(X)
    PrototypeRepresentationLearner(max_iter=2, init="k-means++").fit(
        X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0
    ).predict(X)
    assert 0 < max(sizes) < 10_000


def test_prototype_fit_recovers_from_a_killed_worker(client, frame, lazy, monkeypatch):
    learner = PrototypeRepresentationLearner(4, max_iter=10, random_state=0)
    expected = clone(learner).fit(frame[FEATURES], frame["y"], sensitive_features=frame["race"])
    killed_pids = []

    def kill_at_the_third_iteration(bar):
        bar.n += 1
        if bar.n == 3:
            busiest_worker = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed_pids.append(client.run(os.getpid)[busiest_worker])
            os.kill(killed_pids[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    monkeypatch.setattr(tqdm, "update", kill_at_the_third_iteration)
    learner.set_params(verbose=1).fit(lazy[FEATURES], lazy["y"], sensitive_features=lazy["race"])
    assert len(killed_pids) == 1
    assert learner.loss_ == pytest.approx(expected.loss_, rel=1e-9)


def test_metric_aligns_repartitioned_series_and_raises_for_reordered_ones(frame):
    decisions = frame["age"] > 0
    expected = demographic_parity_difference(
        None, frame["age"] > 0, sensitive_features=frame["race"]
    )
    lazy = dd.from_pandas(decisions, npartitions=4)
    groups = dd.from_pandas(frame["race"], chunksize=1600)
    assert demographic_parity_difference(None, lazy, sensitive_features=groups) == expected
    with pytest.raises(ValueError, match="different orders"):
        demographic_parity_difference(None, lazy, sensitive_features=frame["race"].sample(frac=1))


def test_set_output_keeps_results_lazy_and_scorer_accepts_lazy_inputs(frame, lazy):
    remover = CorrelationRemover(sensitive_feature_ids=["age"]).set_output(transform="polars")
    assert isinstance(remover.fit_transform(lazy[FEATURES]), dd.DataFrame)
    columns = ["race", *FEATURES]
    learner = PrototypeRepresentationLearner(
        4, 0.01, max_iter=20, sensitive_feature_ids=["race"], random_state=0
    ).fit(frame[columns], frame["y"])
    scorer = make_fairness_scorer(demographic_parity_difference, sensitive_feature_ids=["race"])
    assert (
        scorer(learner, lazy[columns], lazy["y"]) == scorer(learner, frame[columns], frame["y"]) < 0
    )
