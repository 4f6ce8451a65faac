"""GroupBlindOptimizer and its peers on a test set, with the same boosted trees."""

import itertools
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import real_data
from evenhand.metrics import demographic_parity_difference
from evenhand.postprocessing import GroupBlindOptimizer, ThresholdOptimizer
from sklearn.ensemble import HistGradientBoostingClassifier

from benches.baselines import peers

#: The data set, its grouping, the sensitive columns, the tolerances and the number of splits.
CASES = [
    ("adult", "two", ["sex"], (0.02, 0.05), 5),
    ("adult", "many", ["race"], (0.05,), 3),
    ("german", "two", ["personal_status"], (0.05,), 10),
    ("diabetes", "two", ["gender"], (0.01,), 3),
]


def fit_unmitigated(model, X, y, groups, tol):
    return model.fit(X, y).predict


def fit_group_blind(model, X, y, groups, tol):
    return GroupBlindOptimizer(model, tol=tol).fit(X, y, sensitive_features=groups).predict


def fit_group_aware(model, X, y, groups, tol):
    return ThresholdOptimizer(estimator=model, tol=tol).fit(X, y, sensitive_features=groups).predict


METHODS = {
    "Unmitigated": fit_unmitigated,
    "GroupBlindOptimizer": fit_group_blind,
    "ThresholdOptimizer": fit_group_aware,
    "ExponentiatedGradient": peers.fit_exponentiated_gradient,
    "OxonFair": peers.fit_oxonfair_inferred,
    "OxonFair, threshold=0": partial(peers.fit_oxonfair_inferred, threshold=0),
}


def run_trials(cases=CASES, methods=METHODS):
    for name, attribute, sensitive_columns, tols, split_count in cases:
        if name == "diabetes" and not real_data.DATA_DIRECTORY.is_dir():
            continue
        X, y, groups = real_data.load_numeric_dataset(name, categories=True)
        X = X.drop(columns=sensitive_columns).to_numpy()
        y = y.to_numpy()
        groups = pd.factorize(groups[attribute])[0]
        # Undersample negatives: positives are so rare that the best model would select no samples.
        if name == "diabetes":
            is_kept = (y == 1) | (
                np.random.default_rng(0).random(len(y)) < y.mean() / (1 - y.mean())
            )
            X = X[is_kept]
            y = y[is_kept]
            groups = groups[is_kept]
        for seed in range(split_count):
            rows = np.random.default_rng(seed).permutation(len(y))
            train, test = np.split(rows, [2 * len(rows) // 3])
            for tol, (method, fit) in itertools.product(tols, methods.items()):
                start = time.perf_counter()
                model = HistGradientBoostingClassifier(random_state=0)
                group_keywords = {"sensitive_features": groups[test], "random_state": 0}
                try:
                    predict = fit(model, X[train], y[train], groups[train], tol)
                    seconds = time.perf_counter() - start
                    decisions = predict(
                        X[test], **(group_keywords if fit is fit_group_aware else {})
                    )
                except ValueError, IndexError:
                    if not method.startswith("OxonFair"):
                        raise
                    continue  # OxonFair fails on a split in which some group is never inferred.
                yield {
                    "case": f"{name}, {groups.max() + 1} groups, tol={tol}",
                    "method": method,
                    "accuracy": np.mean(decisions == y[test]),
                    "gap": demographic_parity_difference(
                        None, decisions, sensitive_features=groups[test]
                    ),
                    "seconds": seconds,
                }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        pd.DataFrame(run_trials())
        .groupby(["case", "method"], sort=False)
        .agg(["mean", "count"])
        .iloc[:, [0, 2, 4, 5]]
        .round(4)
        .to_string()
    )
