"""The quality of the prototype learner's optima, and of the single thresholds, on real data."""

import itertools
import warnings
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import real_data
from evenhand.metrics import demographic_parity_difference
from evenhand.postprocessing import ThresholdOptimizer
from evenhand.preprocessing import PrototypeRepresentationLearner
from evenhand.preprocessing._prototypes import training_set
from numpy_prototypes import NumpyPrototypeObjective
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benches.baselines.peers import fit_oxonfair_parity

DATASET_NAMES = ["adult", "german", "diabetes"]
WEIGHTS = [(1, 1, 1), (0.1, 1, 10), (0.01, 1, 50)]


def split_dataset(name, grouping):
    """Return standardized training and test sets of up to 5,000 and 20,000 rows."""
    X, y, groups = real_data.load_numeric_dataset(name)
    sizes = {
        "train_size": min(5000, int(0.7 * len(X))),
        "test_size": min(20_000, int(0.3 * len(X))),
    }
    parts = train_test_split(
        X.to_numpy(), y.to_numpy(), groups[grouping].to_numpy(str), random_state=0, **sizes
    )
    scaler = StandardScaler().fit(parts[0])
    return (scaler.transform(parts[0]), *parts[2::2]), (scaler.transform(parts[1]), *parts[3::2])


def evaluate_representation(transform, coef, train, test):
    """Return the test set's AUC, parity gap, and one-versus-rest AUC for the largest group."""
    memberships = transform(test[0])
    _, y, groups = test
    largest = pd.Series(groups).mode()[0]
    adversary = HistGradientBoostingClassifier(max_iter=30, random_state=0).fit(
        transform(train[0]), train[2] == largest
    )
    return {
        "AUC": roc_auc_score(y, memberships @ coef),
        "parity gap": demographic_parity_difference(
            y, memberships @ coef > 0.5, sensitive_features=groups
        ),
        "group AUC": roc_auc_score(groups == largest, adversary.predict_proba(memberships)[:, 1]),
    }


def compare_with_baseline(train, test, prototype_count, weights, seed):
    X, y, groups = train
    with warnings.catch_warnings(action="ignore"):
        learner = PrototypeRepresentationLearner(prototype_count, *weights, random_state=seed).fit(
            X, y, sensitive_features=groups
        )
    objective = NumpyPrototypeObjective(X, y, groups, prototype_count, weights)
    baseline = objective.fit(seed)
    constant_loss = weights[0] * X.var(axis=0).sum() + log_loss(y, np.full(len(y), y.mean()))
    baseline_results = evaluate_representation(
        lambda X: objective.compute_memberships(X, X * X, baseline.x)[0].T,
        objective.split_parameters(baseline.x)[1],
        train,
        test,
    )
    return {
        "weights": weights,
        "objective": learner.loss_,
        "over baseline": learner.loss_ / baseline.fun,
        "over constant": learner.loss_ / constant_loss,
        **evaluate_representation(learner.transform, learner.coef_, train, test),
        **{f"baseline {name}": value for name, value in baseline_results.items()},
    }


def report_prototype_quality():
    runs = []
    for name, grouping in itertools.product(DATASET_NAMES, ["two", "many"]):
        rows = split_dataset(name, grouping)
        settings = itertools.product([4, 8], WEIGHTS, range(5))
        results = joblib.Parallel(-1)(
            joblib.delayed(compare_with_baseline)(*rows, *setting) for setting in settings
        )
        runs += [{"data": name, "groups": grouping, **result} for result in results]
    runs = pd.DataFrame(runs)
    print(runs.groupby(["weights", "data", "groups"]).mean().round(3).to_string())
    equal_weight_runs = runs[runs["weights"] == WEIGHTS[0]]
    heavy_fairness_runs = runs[runs["weights"] != WEIGHTS[0]]
    mean_gain = 1 - heavy_fairness_runs["over baseline"].mean()
    worst_ratio = heavy_fairness_runs["over constant"].max()
    print(f"\nHeavy fairness weights: mean {mean_gain:.1%} below the baseline")
    print(f"Heavy fairness weights: worst run {worst_ratio:.3f} of a constant's objective")
    print(
        f"Equal weights: median {equal_weight_runs['over baseline'].median():.3f} of the baseline\n"
    )


def compare_subsampling(X, y, groups, weights, seed):
    def fit_loss():
        learner = PrototypeRepresentationLearner(8, *weights, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            return learner.fit(X, y, sensitive_features=groups).loss_

    with mock.patch.object(training_set.PrototypeTrainingSet, "pack_subsample", return_value=None):
        unsampled = fit_loss()
    return fit_loss(), unsampled


def report_subsampling_quality():
    print("Mean objective of 200,000 rows, drawn with a little noise: with a sample, over without")
    for name, grouping in [("adult", "two"), ("diabetes", "many")]:
        X, y, groups = real_data.load_numeric_dataset(name)
        random = np.random.default_rng(0)
        rows = random.integers(len(X), size=200_000)
        X = StandardScaler().fit_transform(X)[rows] + random.normal(
            0, 0.05, (len(rows), X.shape[1])
        )
        data = X, y.to_numpy()[rows], pd.factorize(groups[grouping])[0][rows]
        for weights in [(1, 1, 1), (0.01, 1, 50)]:
            fits = (joblib.delayed(compare_subsampling)(*data, weights, seed) for seed in range(4))
            sampled, unsampled = np.mean(joblib.Parallel(-1)(fits), axis=0)
            print(f"{name}, {grouping} groups, weights {weights}: {sampled / unsampled:.3f}")
    print()


def report_threshold_quality():
    print("Accuracy under a parity gap of at most 0.05")
    for name, grouping in itertools.product(DATASET_NAMES, ["two", "many"]):
        train, (X, y, groups) = split_dataset(name, grouping)
        scores = (
            HistGradientBoostingClassifier(random_state=0).fit(*train[:2]).predict_proba(X)[:, 1]
        )
        # OxonFair's grid grows exponentially with the groups.
        is_kept = np.isin(groups, pd.Series(groups).value_counts().index[:4])
        scores = scores[is_kept]
        y = y[is_kept]
        groups = groups[is_kept]
        optimizer = ThresholdOptimizer(randomized=False, tol=0.05).fit(
            scores, y, sensitive_features=groups
        )
        accuracy = optimizer.score(scores, y, sensitive_features=groups)
        peer_accuracy = np.mean(fit_oxonfair_parity(scores, y, groups, 0.05)() == y)
        label = f"{name}, {len(set(groups))} groups"
        print(f"{label}: evenhand {accuracy:.4f}, OxonFair {peer_accuracy:.4f}")


if __name__ == "__main__":
    report_prototype_quality()
    report_subsampling_quality()
    report_threshold_quality()
