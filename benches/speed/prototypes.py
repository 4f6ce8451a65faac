"""The prototype learner's rows of the speed table."""

from functools import partial
from unittest import mock

import fairlearn.preprocessing as fairlearn
import numpy as np
import scipy.sparse
from evenhand.datasets import load_adult
from evenhand.preprocessing import PrototypeRepresentationLearner
from evenhand.preprocessing._prototypes import training_set
from numpy.testing import assert_allclose
from numpy_prototypes import NumpyPrototypeObjective
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benches.harness import Case
from benches.speed.correlation_remover import CONTAINERS, check_close

CLASS_NAME = "PrototypeRepresentationLearner"
LEARNER_CLASSES = PrototypeRepresentationLearner, fairlearn.PrototypeRepresentationLearner


def make_dataset(row_count, column_count, group_count=2, density=None):
    """Return correlated features, labels and groups. X is sparse if `density` is given."""
    random = np.random.default_rng(0)
    if density:
        X = scipy.sparse.csr_array(
            scipy.sparse.random(row_count, column_count, density, random_state=random)
        )
        first, second = (X @ random.normal(size=(column_count, 2)) / 2).T
    else:
        X = random.normal(size=(row_count, column_count))
        first, second = X[:, :2].T
    groups = (group_count / (1 + np.exp(first + random.normal(size=row_count)))).astype(int)
    return X, first + second + random.normal(size=row_count) > 1, groups


def make_short_fit_call(
    X, y, groups, prototype_count, learner_class=PrototypeRepresentationLearner, **fit_params
):
    return partial(
        learner_class(prototype_count, max_iter=10, random_state=0).fit,
        X,
        y,
        sensitive_features=groups,
        **fit_params,
    )


def make_matmul_bound(multiply_adds):
    """Return a lower bound: `multiply_adds` operations on square matrices, BLAS's fastest case."""
    square = np.ones((round(multiply_adds ** (1 / 3)),) * 2)
    return "products", partial(np.matmul, square, square, square.copy())


def make_transform_bound(X, prototypes):
    """Return a lower bound: one matrix product, and a square root and exponential per element."""
    out = np.abs(X @ prototypes.T)

    def compute_bound():
        np.abs(np.matmul(X, prototypes.T, out), out)
        np.exp(np.sqrt(out, out), out)

    return "product, sqrt, exp", compute_bound


def make_convergence_cases():
    X, y, groups = make_dataset(500_000, 19)

    def fit():
        learner = PrototypeRepresentationLearner(8, 0.01, 1, 5, random_state=0)
        return learner.fit(X, y, sensitive_features=groups)

    def fit_without_subsampling():
        with mock.patch.object(
            training_set.PrototypeTrainingSet, "pack_subsample", return_value=None
        ):
            return fit()

    def check_loss_ratio(actual, expected):
        assert actual.loss_ < 1.02 * expected.loss_

    peer = ("without subsampling", fit_without_subsampling)
    yield Case(
        call_name=f"{CLASS_NAME}.fit",
        data_label="500,000 x 19, K=8, to convergence",
        function=fit,
        peer=peer,
        check=check_loss_ratio,
    )


def make_short_fit_cases():
    adult = load_adult().frame
    X = scale(adult[["fnlwgt", "capital-gain", "capital-loss", "hours-per-week", "age"]])
    X, _, y, _, groups, _ = train_test_split(
        X, adult["class"] == ">50K", adult["race"] == "White", test_size=0.3, random_state=42
    )
    fit, peer_fit = (
        make_short_fit_call(X, y, groups, 4, learner_class) for learner_class in LEARNER_CLASSES
    )

    def check_prototypes(actual, expected):
        assert_allclose(actual.prototypes_, expected.prototypes_, atol=0.01)

    yield Case(
        call_name=f"{CLASS_NAME}.fit",
        data_label="Adult, 34,189 x 5, K=4",
        function=fit,
        peer=("fairlearn", peer_fit),
        check=check_prototypes,
    )

    def check_loss(actual, expected):
        assert_allclose([actual.loss_, actual.n_iter_], [expected.fun, expected.nit], rtol=1e-6)

    for row_count, column_count, prototype_count, group_count, density in [
        (1000, 5, 4, 2, None),
        (48_842, 103, 10, 2, None),
        (20_000, 500, 8, 2, None),
        (50_000, 400, 8, 2, 0.03),
        (200_000, 20, 8, 50, None),
        (1_000_000, 20, 8, 2, None),
    ]:
        X, y, groups = make_dataset(row_count, column_count, group_count, density)
        label = (
            f"{row_count:,} x {column_count}, K={prototype_count}"
            + f", {group_count} groups" * (group_count > 2)
        )
        label += f", sparse, {density:.0%} filled" if density else ""
        baseline = NumpyPrototypeObjective(
            X.toarray() if density else X, y, groups, prototype_count, (1, 1, 1)
        )
        peer = ("NumPy", partial(baseline.fit, 0, 10))
        lower_bound = (
            None
            if density
            else make_matmul_bound(4 * X.size * prototype_count * baseline.fit(0, 10).nfev)
        )
        yield Case(
            call_name=f"{CLASS_NAME}.fit",
            data_label=label,
            function=make_short_fit_call(X, y, groups, prototype_count),
            peer=peer,
            lower_bound=lower_bound,
            check=check_loss,
        )
    yield Case(
        call_name=f"{CLASS_NAME}.fit",
        data_label=label,
        function=make_short_fit_call(X, y, groups, prototype_count),
        threads=1,
    )
    weights = np.random.default_rng(1).random(row_count)
    pandas_fit = make_short_fit_call(
        CONTAINERS["pandas"](X), y, groups.astype(str), prototype_count, sample_weight=weights
    )
    yield Case(
        call_name=f"{CLASS_NAME}.fit",
        data_label=f"{label}, pandas, string groups, weights",
        function=pandas_fit,
    )
    X, y, groups = make_dataset(10_000_000, 20)
    large_fit = make_short_fit_call(X, y, groups, 4)
    yield Case(
        call_name=f"{CLASS_NAME}.fit",
        data_label="10,000,000 x 20, K=4",
        function=large_fit,
        lower_bound=("copy", X.copy),
    )


def make_transform_cases():
    X, y, groups = make_dataset(1_000_000, 20)
    learner, peer_learner = (
        make_short_fit_call(X[:200], y[:200], groups[:200], 8, learner_class)()
        for learner_class in LEARNER_CLASSES
    )
    learned = {name: getattr(peer_learner, f"{name}_") for name in ("prototypes", "coef", "alpha")}
    learner._fit = learner._fit._replace(**learned)
    inputs = {
        "1 x 20": X[:1],
        "1,000 x 20": X[:1000],
        "1,000,000 x 20": X,
        "1,000,000 x 20, Fortran": np.asfortranarray(X),
    }
    for label, batch in inputs.items():
        for method in ("transform", "predict"):
            call, peer = (
                partial(getattr(estimator, method), batch) for estimator in (learner, peer_learner)
            )
            lower_bound = make_transform_bound(batch, learner.prototypes_)
            yield Case(
                call_name=f"{CLASS_NAME}.{method}",
                data_label=f"{label}, K=8",
                function=call,
                peer=("fairlearn", peer),
                lower_bound=lower_bound,
                check=check_close,
            )
    memberships = learner.transform(X)
    yield Case(
        call_name=f"{CLASS_NAME}.inverse_transform",
        data_label="1,000,000 x 8",
        function=partial(learner.inverse_transform, memberships),
        lower_bound=("matmul", lambda: memberships @ learner.prototypes_),
    )


def make_cases():
    for make_part in (make_convergence_cases, make_short_fit_cases, make_transform_cases):
        yield from make_part()
