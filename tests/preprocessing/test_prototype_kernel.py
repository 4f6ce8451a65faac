"""The core's prototype objective, its gradient and the optimizer, without the estimator."""

import numpy as np
import oracles
import pytest
import scipy.optimize
import scipy.sparse
from evenhand import _evenhand as core
from evenhand._data.inputs import Inputs
from evenhand.preprocessing._prototypes.training_set import PrototypeTrainingSet
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from strategies import random_generators, row_counts


@st.composite
def objectives(draw, rows=row_counts):
    """Draw the core's objective function, the oracle's, and a parameter vector."""
    random = draw(random_generators)
    row_count = draw(rows)
    width = draw(st.integers(1, 7) | st.integers(8, 40))
    prototype_count = draw(st.integers(1, 12))
    X = random.normal(size=(row_count, width))
    y = np.arange(row_count) % 2
    groups = random.integers(-1, draw(st.integers(1, 5)), row_count)
    sample_weight = random.uniform(0.1, 3, row_count) if draw(st.booleans()) else None
    weights = random.uniform(0, 3, 3)
    smoothing = draw(st.sampled_from([0, 0.01]))
    X *= random.random(X.shape) < draw(st.sampled_from([0.3, 1]))
    table = draw(st.sampled_from([np.asarray, scipy.sparse.csr_array]))(X)
    rows = PrototypeTrainingSet(
        list(range(width)),
        [],
        Inputs(table, np.where(groups < 0, np.nan, groups), y, sample_weight),
    )
    source = rows.pack_all_rows()

    def evaluate_oracle(point):
        prototypes, coef, alpha = np.split(point, [prototype_count * width, -width])
        parameters = prototypes.reshape(prototype_count, width) + rows.center, coef, alpha
        return weights @ oracles.compute_prototype_terms(
            X,
            y,
            groups,
            np.ones(row_count) if sample_weight is None else sample_weight,
            *parameters,
            smoothing,
        )

    point = np.r_[
        random.normal(size=prototype_count * width),
        random.uniform(0.1, 0.9, prototype_count),
        random.uniform(0.2, 2, width),
    ]
    return (
        lambda point: core.evaluate_prototypes(source, point, weights, smoothing),
        evaluate_oracle,
        point,
    )


@given(objectives())
def test_objective_matches_oracle_at_every_simd_level(simd_level, objective):
    evaluate_core, evaluate_oracle, point = objective
    assert_allclose(evaluate_core(point)[0], evaluate_oracle(point), rtol=1e-12)


@given(objectives(rows=st.integers(6, 300)), random_generators)
def test_gradient_matches_finite_differences(simd_level, objective, random):
    evaluate_core, evaluate_oracle, point = objective
    gradient = evaluate_core(point)[1]
    for direction in [
        *np.eye(len(point))[random.integers(len(point), size=4)],
        random.normal(size=len(point)),
    ]:
        # The objective can be non-differentiable within a step, but rarely on both sides.
        slopes = [
            (evaluate_oracle(point + step * direction) - evaluate_oracle(point)) / step
            for step in (1e-7, -1e-7)
        ]
        assert min(abs(slope - gradient @ direction) for slope in slopes) < 2e-4 * (
            1 + abs(slopes[0])
        )


def test_gradient_is_finite_for_row_at_prototype():
    X = np.array([[1.0, 2], [-1, -2]])
    rows = PrototypeTrainingSet([0, 1], [], Inputs(X, [0, 1], [0, 1]))
    loss, gradient = core.evaluate_prototypes(
        rows.pack_all_rows(), [*X.flat, 0.2, 0.8, 1, 1], [1, 1, 1], 0
    )
    assert np.isfinite([loss, *gradient]).all()


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_objective_is_accurate_for_near_exact_reconstruction(simd_level, convert):
    random = np.random.default_rng(0)
    prototypes = 1e6 * np.eye(2, 9)
    y = np.arange(200) % 2
    X = prototypes[y] + random.normal(size=(200, 9)) * (random.random((200, 9)) < 0.5)
    rows = PrototypeTrainingSet(list(range(9)), [], Inputs(convert(X), y, y))
    point = np.r_[(prototypes - rows.center).ravel(), 0.2, 0.8, np.ones(9)]
    loss, gradient = core.evaluate_prototypes(rows.pack_all_rows(), point, [1, 0, 0], 0)
    residuals = X - prototypes[y]
    assert loss == pytest.approx((residuals**2).sum() / 200, rel=1e-9)
    assert_allclose(gradient[:18], (-np.eye(2)[y].T @ residuals / 100).ravel(), atol=1e-9)


@given(random_generators, st.integers(2, 25))
def test_minimize_matches_scipy_with_active_bounds(random, size):
    mixing = np.eye(size) + 0.3 * random.normal(size=(size, size)) / size**0.5
    target = random.normal(0, 3, size)
    target[0] = 10
    lower = random.choice([-1, -np.inf], size)
    upper = np.r_[1, random.choice([1, np.inf], size - 1)]

    def evaluate_objective(x):
        assert np.all((lower <= x) & (x <= upper))
        residual = mixing @ (x - target)
        return np.sqrt(1 + residual**2).sum() + 0.1 * residual @ residual, mixing.T @ (
            residual / np.sqrt(1 + residual**2) + 0.2 * residual
        )

    start = random.uniform(-1, 1, size)
    actual_iterates = core.minimize(evaluate_objective, start, (lower, upper), 1e-12, 1000)
    expected_iterates = [start]
    scipy.optimize.minimize(
        evaluate_objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=np.c_[lower, upper],
        tol=1e-12,
        callback=lambda x: expected_iterates.append(x.copy()),
    )
    compared_count = min(len(actual_iterates), len(expected_iterates), 8)
    assert_allclose(actual_iterates[:compared_count], expected_iterates[:compared_count], atol=1e-6)
    assert_allclose(
        evaluate_objective(np.array(actual_iterates[-1]))[0],
        evaluate_objective(expected_iterates[-1])[0],
        rtol=1e-8,
    )
    assert np.any((actual_iterates[-1] == lower) | (actual_iterates[-1] == upper))
