"""CorrelationRemover's rows of the speed table."""

from functools import partial

import fairlearn.preprocessing as fairlearn
import numpy as np
import pandas as pd
import polars as pl
from evenhand.preprocessing import CorrelationRemover
from numpy.testing import assert_allclose

from benches.harness import Case

RANDOM = np.random.default_rng(0)


def check_close(actual, expected):
    assert_allclose(
        actual[:5000], expected[:5000], atol=2e-3 if actual.dtype == np.float32 else 1e-8
    )


def check_beta(actual, expected):
    assert_allclose(actual.beta_, expected.beta_, atol=1e-4)


def make_mixed_columns(X):
    """Return the columns of X by name, with every fifth column converted to integers."""
    return {
        f"x{index}": (9 * column).astype(int) if index % 5 == 4 else column.copy()
        for index, column in enumerate(X.T)
    }


CONTAINERS = {
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(make_mixed_columns(X)),
    "Polars": lambda X: pl.DataFrame(make_mixed_columns(X)),
}


def make_fit_and_transform_cases(label, X, array, threads=None):
    ids = [0, 1, 2] if isinstance(X, np.ndarray) else ["x0", "x1", "x2"]
    remover, peer_remover = (
        remover_class(sensitive_feature_ids=ids)
        for remover_class in (CorrelationRemover, fairlearn.CorrelationRemover)
    )
    yield Case(
        call_name="CorrelationRemover.fit",
        data_label=label,
        function=lambda: remover.fit(X),
        peer=("fairlearn", lambda: peer_remover.fit(X)),
        lower_bound=("sum", array.sum),
        check=check_beta,
        threads=threads,
    )
    peer = ("fairlearn", lambda: peer_remover.transform(X))
    yield Case(
        call_name="CorrelationRemover.transform",
        data_label=label,
        function=lambda: remover.transform(X),
        peer=peer,
        lower_bound=("copy", array.copy),
        check=check_close,
        threads=threads,
    )


def make_cases():
    for row_count, column_count in [
        (1000, 20),
        (100_000, 20),
        (1_000_000, 5),
        (50_000, 500),
        (1_000_000, 50),
    ]:
        X = RANDOM.normal(size=(row_count, column_count))
        label = f"{row_count:,} x {column_count}"
        yield from make_fit_and_transform_cases(label, X, X)
        for name in (
            CONTAINERS if column_count == 50 else ["pandas", "Polars"] if column_count > 5 else []
        ):
            yield from make_fit_and_transform_cases(f"{label}, {name}", CONTAINERS[name](X), X)
    yield from make_fit_and_transform_cases(label, X, X, threads=1)

    remover, peer_remover = (
        remover_class(sensitive_feature_ids=[0, 1, 2])
        for remover_class in (CorrelationRemover, fairlearn.CorrelationRemover)
    )
    peer = ("fairlearn", partial(peer_remover.fit_transform, X))
    yield Case(
        call_name="CorrelationRemover.fit_transform",
        data_label=label,
        function=partial(remover.fit_transform, X),
        peer=peer,
        lower_bound=("copy", X.copy),
        check=check_close,
    )
    peer = ("fairlearn", partial(peer_remover.transform, X[:1]))
    yield Case(
        call_name="CorrelationRemover.transform",
        data_label="1 x 50",
        function=partial(remover.transform, X[:1]),
        peer=peer,
        check=check_close,
    )
    yield Case(
        call_name="CorrelationRemover.partial_fit",
        data_label=label,
        function=partial(remover.partial_fit, X),
        lower_bound=("sum", X.sum),
    )
    weighted = partial(remover.fit, X, sample_weight=RANDOM.random(len(X)))
    yield Case(
        call_name="CorrelationRemover.fit",
        data_label=f"{label}, weights",
        function=weighted,
        lower_bound=("sum", X.sum),
    )

    X = X[:, :20].copy()
    for group_count in (2, 50):
        frame = (
            pd.DataFrame(X)
            .add_prefix("x")
            .assign(g=RANDOM.integers(group_count, size=len(X)).astype(str))
        )
        one_hot = pd.get_dummies(frame, drop_first=True)
        peer = (
            "fairlearn",
            partial(
                fairlearn.CorrelationRemover(
                    sensitive_feature_ids=list(one_hot)[20:]
                ).fit_transform,
                one_hot,
            ),
        )
        function = partial(CorrelationRemover(sensitive_feature_ids=["g"]).fit_transform, frame)
        yield Case(
            call_name="CorrelationRemover.fit_transform",
            data_label=f"1,000,000 x 20, {group_count} string groups",
            function=function,
            peer=peer,
            lower_bound=("copy", X.copy),
            check=check_close,
        )
    X = RANDOM.normal(size=(10_000_000, 20))
    for row_count in (1_000_000, 10_000_000):
        function = partial(
            CorrelationRemover(sensitive_feature_ids=[0, 1, 2]).fit_transform, X[:row_count]
        )
        yield Case(
            call_name="CorrelationRemover.fit_transform",
            data_label=f"{row_count:,} x 20",
            function=function,
            lower_bound=("copy", X[:row_count].copy),
        )
