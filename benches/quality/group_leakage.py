"""Measure on real data how well each pre-processor hides the group from trees, and at what cost.

The rows are split into a training set (60%) and a test set. Boosted trees learn the label from the
transformed training set and are evaluated on the test set. Adversaries learn the group from the
training set ("fitted"), or by two-fold cross-validation within the test set ("fresh").
A group AUC is the mean one-versus-rest AUC over the groups with at least 5% of the rows.
German Credit is small, so its results are means over five splits.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import real_data
from aif360_adapters import compute_aif360_weights, make_aif360_dataset
from evenhand.postprocessing import ThresholdOptimizer
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
    fairness_weights,
)
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benches.baselines.peers import repair_with_aif360
from benches.harness import print_row

MAX_ROW_COUNT = 50_000

ADVERSARIES = {
    "boosted": lambda: HistGradientBoostingClassifier(
        learning_rate=0.2, max_iter=50, early_stopping=False, random_state=0
    ),
    "extra": lambda: ExtraTreesClassifier(30, min_samples_leaf=5, random_state=0),
}
TITLES = [
    "Accuracy",
    "Parity gap",
    *(f"Group AUC: {kind}, {rows}" for kind in ADVERSARIES for rows in ("fitted", "fresh")),
    "Fidelity",
]


class Split(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    test: np.ndarray

    @property
    def large_groups(self):
        fractions = pd.Series(self.groups).value_counts(normalize=True)
        return fractions.index[fractions >= 0.05]

    @property
    def is_in_largest_group(self):
        return (self.groups == self.large_groups[0]) * 1


def make_splits(name, grouping):
    """Yield splits with all columns except those that define the groups."""
    frame, y, groups = real_data.load_dataset(name)
    sensitive_columns = {
        "adult": ["sex", "race"],
        "german": ["personal_status"],
        "diabetes": ["gender", "race"],
    }
    X = frame.drop(columns=sensitive_columns[name][grouping == "many"]).reset_index(drop=True)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    indices = np.random.default_rng(0).permutation(len(X))[:MAX_ROW_COUNT]
    X = X.iloc[indices]
    y = y.to_numpy()[indices]
    groups = groups[grouping].to_numpy(str)[indices]
    for seed in range(5 if name == "german" else 1):
        train, test = train_test_split(np.arange(len(X)), train_size=0.6, random_state=seed)
        yield Split(X=X, y=y, groups=groups, train=train, test=test)


def encode_categories(X):
    return X.apply(lambda column: column.cat.codes if column.dtype == "category" else column * 1.0)


def encode_one_hot(X):
    return pd.get_dummies(X, dtype=float).astype(float)


# Each method returns the features of all rows, and the training set's weights or None.
def drop_sensitive_column(split):
    return split.X, None


def reweigh(split):
    return split.X, fairness_weights(
        split.y[split.train], sensitive_features=split.groups[split.train]
    )


def reweigh_with_aif360(split):
    rows = split.train
    return split.X, compute_aif360_weights(
        make_aif360_dataset(rows, split.is_in_largest_group[rows], split.y[rows])
    )


def remove_correlation(split):
    X = encode_one_hot(split.X).assign(group=split.groups)
    remover = CorrelationRemover(sensitive_feature_ids=["group"]).set_output(transform="pandas")
    return remover.fit(X.iloc[split.train]).transform(X), None


def learn_prototypes(split):
    X = encode_one_hot(split.X).to_numpy()
    rows = split.train[:5000]
    X = StandardScaler().fit(X[rows]).transform(X)
    learner = PrototypeRepresentationLearner(8, 0.01, 1, 5, max_iter=200, random_state=0)
    learner.fit(X[rows], split.y[rows], sensitive_features=split.groups[rows])
    return pd.DataFrame(learner.transform(X)), None


def repair_split_with_aif360(split):
    """AIF360 accepts only numbers, and must repair the test set separately."""
    X = encode_categories(split.X)
    groups = pd.factorize(split.groups)[0]
    output = np.empty(X.shape)
    for rows in (split.train, split.test):
        output[rows] = repair_with_aif360(
            make_aif360_dataset(X.iloc[rows], groups[rows], split.y[rows])
        )
    return pd.DataFrame(output, X.index, X.columns), None


def make_repair_method(kind):
    def repair(split):
        X = split.X.assign(group=split.groups)
        remover = kind(sensitive_feature_ids=["group"]).set_output(transform="pandas")
        remover.fit(X.iloc[split.train], split.y[split.train])
        return remover.transform(X, row_ids=X.index), None

    return repair


METHODS = {
    "The column dropped": drop_sensitive_column,
    "fairness_weights": reweigh,
    "AIF360's Reweighing": reweigh_with_aif360,
    "CorrelationRemover": remove_correlation,
    "PrototypeRepresentationLearner": learn_prototypes,
    "AIF360's DisparateImpactRemover": repair_split_with_aif360,
    "DisparateImpactRemover": make_repair_method(DisparateImpactRemover),
    "DependenceRemover": make_repair_method(DependenceRemover),
}


def make_label_model():
    return HistGradientBoostingClassifier(early_stopping=True, random_state=0)


def evaluate_decisions(split, decisions):
    """Return the accuracy and the largest difference in selection rate between large groups."""
    rates = pd.Series(decisions).groupby(split.groups[split.test]).mean()[split.large_groups]
    return [np.mean(decisions == split.y[split.test]), rates.max() - rates.min()]


def compute_group_aucs(split, features):
    large_groups = split.large_groups
    targets = [
        split.groups == group
        for group in (large_groups[:1] if len(set(split.groups)) == 2 else large_groups)
    ]
    halves = np.array_split(split.test, 2)

    def compute_auc(kind, train_indices, test_indices):
        X = encode_categories(features) if kind == "extra" else features
        models = [
            ADVERSARIES[kind]().fit(X.iloc[train_indices], target[train_indices])
            for target in targets
        ]
        return np.mean(
            [
                roc_auc_score(target[test_indices], model.predict_proba(X.iloc[test_indices])[:, 1])
                for model, target in zip(models, targets, strict=True)
            ]
        )

    for kind in ADVERSARIES:
        yield compute_auc(kind, split.train, split.test)
        yield (compute_auc(kind, *halves) + compute_auc(kind, *halves[::-1])) / 2


def compute_fidelity(split, features):
    """Return the mean over columns of the rank correlation or category agreement with the input."""
    if list(features) != list(split.X):
        return np.nan
    before, after = (encode_categories(X).iloc[split.test] for X in (split.X, features))
    return np.mean(
        [
            before[name].corr(after[name], "spearman")
            if split.X[name].dtype.kind in "if"
            else (before[name] == after[name]).mean()
            for name in split.X
        ]
    )


def evaluate_methods(split, methods):
    unmitigated_aucs = None
    for name in methods:
        features, weights = METHODS[name](split)
        model = make_label_model().fit(features.iloc[split.train], split.y[split.train], weights)
        if features is split.X:
            aucs = unmitigated_aucs = unmitigated_aucs or [*compute_group_aucs(split, features)]
        else:
            aucs = [*compute_group_aucs(split, features)]
        decisions = model.predict(features.iloc[split.test])
        yield (
            name,
            [*evaluate_decisions(split, decisions), *aucs, compute_fidelity(split, features)],
        )
    X = split.X
    y = split.y
    groups = split.groups
    train = split.train
    test = split.test
    optimizer = ThresholdOptimizer(estimator=make_label_model(), cv=3)
    optimizer.fit(X.iloc[train], y[train], sensitive_features=groups[train])
    decisions = optimizer.predict(X.iloc[test], sensitive_features=groups[test], row_ids=test)
    yield "ThresholdOptimizer", evaluate_decisions(split, decisions) + [np.nan] * (len(TITLES) - 2)


DATA = {
    "Adult by sex": ("adult", "two"),
    "Adult by race": ("adult", "many"),
    "German Credit by sex": ("german", "two"),
    "Diabetes by sex": ("diabetes", "two"),
    "Diabetes by race": ("diabetes", "many"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=METHODS, help="one method")
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    print_row("Data", "Method", *TITLES)
    print_row(*["---"] * (len(TITLES) + 2))
    for title, data in DATA.items():
        try:
            runs = [
                dict(evaluate_methods(split, [only] if only else METHODS))
                for split in make_splits(*data)
            ]
        except FileNotFoundError:
            print_row(title, "skipped: set EVENHAND_DATA")
            continue
        for name in runs[0]:
            means = np.mean([run[name] for run in runs], axis=0)
            print_row(title, name, *("" if np.isnan(mean) else f"{mean:.3f}" for mean in means))
