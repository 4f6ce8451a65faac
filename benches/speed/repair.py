"""The rows of the speed table for the two repairs and for reweighing."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from aif360_adapters import compute_aif360_weights, make_aif360_dataset
from evenhand.datasets import load_adult
from evenhand.preprocessing import DependenceRemover, DisparateImpactRemover, fairness_weights
from numpy.testing import assert_allclose

from benches.baselines.numpy_dependence import NumpyDependenceRemover
from benches.baselines.peers import repair_with_aif360
from benches.harness import Case

REMOVER_CLASSES = DisparateImpactRemover, DependenceRemover


def make_dataset(row_count, column_count=20):
    """Return X, groups and labels. Column 0 is the group, which shifts the correlated features."""
    random = np.random.default_rng(0)
    groups = random.integers(2, size=row_count)
    X = random.normal(size=(row_count, column_count))
    X += (
        random.normal(size=(row_count, 2)) @ random.normal(size=(2, column_count)) / 2
        + groups[:, None] / 2
    )
    X[:, 0] = groups
    return X, groups, (X[:, 1:6].sum(axis=1) + random.normal(size=row_count) > 1) * 1


def make_repair_check(X, groups):
    """Return a check that both outputs correlate with X and reduce the group means' gap of 0.5.

    The peer's tolerance is larger.
    """

    def check(*outputs):
        for output, tolerance in zip(outputs, (0.05, 0.25), strict=True):
            assert_allclose(
                output[groups == 0].mean(axis=0), output[groups == 1].mean(axis=0), atol=tolerance
            )
            assert np.corrcoef(output[:, -1], X[:, -1])[0, 1] > 0.7

    return check


def make_cases():
    X, groups, y = make_dataset(100_000)
    X = X.round(2)  # AIF360 takes ten times as long if all values differ.
    peer = ("AIF360", partial(repair_with_aif360, make_aif360_dataset(X[:, 1:], groups, y)))
    removers = {
        remover_class.__name__: remover_class(sensitive_feature_ids=[0])
        for remover_class in REMOVER_CLASSES
    }
    for name, remover in removers.items():
        function = partial(remover.fit_transform, X, y)
        yield Case(
            call_name=f"{name}.fit_transform",
            data_label="100,000 x 20, two decimals",
            function=function,
            peer=peer,
            check=make_repair_check(X, groups),
        )

    X, groups, y = make_dataset(1_000_000)
    baseline = NumpyDependenceRemover(X[:20_000, 1:], groups[:20_000], y[:20_000])
    label = "1,000,000 x 20"
    copy_bound = ("copy", X.copy)
    columns = {f"x{index}": column for index, column in enumerate(X.T)}
    columns["x0"] = np.array(["Female", "Male"])[groups]
    containers = {
        "Fortran": np.asfortranarray(X),
        "pandas, string groups": pd.DataFrame(columns),
        "Polars, string groups": pl.DataFrame(columns),
    }
    for name, remover in removers.items():
        yield Case(
            call_name=f"{name}.fit",
            data_label=label,
            function=partial(remover.fit, X, y),
            lower_bound=copy_bound,
        )
        has_numpy_peer = name == "DependenceRemover"
        peer = ("NumPy", partial(baseline.transform, X[:, 1:], groups)) if has_numpy_peer else None
        function = partial(remover.transform, X)
        yield Case(
            call_name=f"{name}.transform",
            data_label=label,
            function=function,
            peer=peer,
            lower_bound=copy_bound,
            check=make_repair_check(X, groups),
        )
        yield Case(
            call_name=f"{name}.transform",
            data_label="1 x 20",
            function=partial(remover.transform, X[:1]),
        )
        for container, data in containers.items():
            function = partial(remover.fit(data[:100_000], y[:100_000]).transform, data)
            yield Case(
                call_name=f"{name}.transform",
                data_label=f"{label}, {container}",
                function=function,
                lower_bound=copy_bound,
            )

    adult = load_adult()
    for remover_class in REMOVER_CLASSES:
        remover = remover_class(sensitive_feature_ids=["sex"]).set_output(transform="pandas")
        function = partial(remover.fit_transform, adult.data, adult.target)
        yield Case(
            call_name=f"{remover_class.__name__}.fit_transform",
            data_label="Adult, 48,842 x 14, to pandas",
            function=function,
        )

    function = partial(fairness_weights, y, sensitive_features=groups)
    peer = ("AIF360", partial(compute_aif360_weights, make_aif360_dataset(y, groups, y)))
    yield Case(
        call_name="fairness_weights",
        data_label="1,000,000 rows",
        function=function,
        peer=peer,
        check=assert_allclose,
    )
