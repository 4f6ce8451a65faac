"""Long fits of many rows, in which most iterations use a sample."""

import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
import threadpoolctl
from evenhand import _evenhand as core
from evenhand._data.inputs import Inputs
from evenhand.preprocessing import PrototypeRepresentationLearner
from evenhand.preprocessing._prototypes import training_set
from evenhand.preprocessing._prototypes.training_set import PrototypeTrainingSet
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from strategies import make_dask_partitions

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS)
ROW_COUNT = 90_000
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROW_COUNT, 3))
Y = X[:, 0] + X[:, 1] + RANDOM.normal(size=ROW_COUNT) > 1
#: The last group has 40 rows.
GROUPS = np.where(np.arange(ROW_COUNT) % 2250 == 0, 2, X[:, 0] + RANDOM.normal(size=ROW_COUNT) > 0)
WEIGHTS = RANDOM.integers(0, 30, ROW_COUNT) ** 2.0
PARAMETERS = np.r_[RANDOM.normal(size=9), 0.2, 0.5, 0.8, 1, 1, 1]


def fit_learner(X=X, sample_weight=None, **options):
    learner = PrototypeRepresentationLearner(3, 0.01, 1, 5, random_state=0).set_params(**options)
    return learner.fit(X, Y, sensitive_features=GROUPS, sample_weight=sample_weight)


def create_sources(*inputs):
    rows = PrototypeTrainingSet([0, 1, 2], [], Inputs(*inputs))
    return rows.pack_all_rows(), rows.pack_subsample(len(PARAMETERS))


def evaluate_objective(source):
    return np.r_[core.evaluate_prototypes(source, PARAMETERS, [1, 1, 1], 0.01)]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_sample_approximates_objective_and_keeps_all_rows_of_small_group(weights):
    all_rows, sample = create_sources(X, GROUPS, Y, weights)
    assert_allclose(evaluate_objective(sample), evaluate_objective(all_rows), rtol=0.03, atol=0.03)
    assert_allclose(sample[1].group_weights, all_rows[1].group_weights, rtol=0.04)
    assert sample[1].group_weights[2] == pytest.approx(all_rows[1].group_weights[2], rel=2e-3)


def test_sample_is_same_for_dask_sparse_and_without_zero_weight_rows(synchronous_dask):
    expected = evaluate_objective(create_sources(X, GROUPS, Y, WEIGHTS)[1])
    has_weight = WEIGHTS > 0
    for inputs in [
        (make_dask_partitions(pd.DataFrame(X), [7, 7, 50_000]), GROUPS, Y, WEIGHTS),
        (scipy.sparse.csr_array(X), GROUPS, Y, WEIGHTS),
        (X[has_weight], GROUPS[has_weight], Y[has_weight], WEIGHTS[has_weight]),
    ]:
        assert_allclose(evaluate_objective(create_sources(*inputs)[1]), expected, rtol=1e-9)


def test_fit_on_dask_matches_fit_in_memory(synchronous_dask):
    options = {"fairness_weight": 0, "tol": 1e-3}  # Too few iterations for rounding to grow.
    lazy = fit_learner(make_dask_partitions(pd.DataFrame(X), [50_000]), **options)
    expected = fit_learner(**options)
    assert lazy.n_iter_ > 10
    assert_allclose(lazy.loss_curve_, expected.loss_curve_, rtol=1e-7)


def test_sample_is_none_for_many_groups():
    assert create_sources(X, np.arange(ROW_COUNT) % 30, Y)[1] is None


@pytest.mark.parametrize("fairness_weight", [0, 5])
def test_sampled_fit_reports_loss_of_all_rows(monkeypatch, fairness_weight):
    fitted = fit_learner(fairness_weight=fairness_weight)
    parameters = fitted.prototypes_, fitted.coef_, fitted.alpha_
    terms = oracles.compute_prototype_terms(X, Y, GROUPS, np.ones(ROW_COUNT), *parameters)
    assert_allclose(list(fitted.loss_terms_.values()), terms, atol=1e-9)
    assert fitted.loss_curve_[-1] == fitted.loss_
    assert np.all(np.diff(fitted.loss_curve_) <= 0)
    assert (
        fitted.loss_curve_[:10]
        == fit_learner(fairness_weight=fairness_weight, max_iter=10).loss_curve_
    )

    monkeypatch.setattr(training_set, "_MAX_SUBSAMPLE_FRACTION", 0)
    unsampled = fit_learner(fairness_weight=fairness_weight)
    assert fitted.loss_curve_ != unsampled.loss_curve_
    assert fitted.loss_ < 1.01 * unsampled.loss_


def test_sampled_fit_respects_max_iter_and_is_identical_across_threads():
    fits = []
    for thread_count in (1, 3):
        with threadpoolctl.threadpool_limits(thread_count, user_api="evenhand"):
            fits.append(fit_learner(sample_weight=WEIGHTS, max_iter=101, tol=0))
    assert fits[0].n_iter_ <= 101
    assert_array_equal(fits[0].prototypes_, fits[1].prototypes_)
