"""Simulations of `confidence` and `break_probability_`, shared by the tests and the benchmarks.

Each trial fits on a sample from a finite population, and is evaluated on the whole population.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from evenhand.datasets import load_adult
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

#: ThresholdOptimizer's constraint for each of FairnessThresholder's metrics.
CONSTRAINTS = {
    "spd": "demographic_parity",
    "di": "disparate_impact",
    "eod": "true_positive_rate_parity",
}
TREE = DecisionTreeClassifier(max_depth=5, random_state=0)


class Population(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    #: The unfitted model, or None if X contains the scores of a fitted model.
    model: object = None

    def get_arrays(self, indices=slice(None)):
        return self.X[indices], self.y[indices], self.groups[indices]


def load_adult_population(attribute, model=None):
    """Return Adult's test set: a boosted model's scores, or the features if `model` is given."""
    frame = load_adult().frame.sample(frac=1, random_state=0)
    y = (frame.pop("class") == ">50K").to_numpy()
    groups = frame[attribute].cat.codes.to_numpy()
    if model is None:
        boosted = HistGradientBoostingClassifier(random_state=0).fit(frame[:15_000], y[:15_000])
        X = boosted.predict_proba(frame)[:, 1]
    else:
        X = frame.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
        X = X.drop(columns=attribute).to_numpy(float)
    return Population(X=X[15_000:], y=y[15_000:], groups=groups[15_000:], model=model)


def simulate_population(group_count, has_ties, is_prefit):
    """Return groups of equal size, whose rates of positive labels range from about 0.3 to 0.55."""
    random = np.random.default_rng(group_count)
    groups = np.arange(max(40_000, 4000 * group_count)) % group_count
    offsets = np.c_[groups / (group_count - 1) - 0.8, 0 * groups]
    X = random.normal(size=(len(groups), 2)) + offsets
    scores = 1 / (1 + np.exp(-X @ [1.5, 1]))
    y = random.random(len(groups)) < scores
    if is_prefit:
        return Population(X=np.round(scores * 40) / 40 if has_ties else scores, y=y, groups=groups)
    return Population(X=X, y=y, groups=groups, model=TREE if has_ties else LogisticRegression())


def _make_factories(rule_kind, metric, tol, model):
    """Return factories for the post-processor with the bound `tol`, and for exact parity."""
    if rule_kind == "FairnessThresholder":
        bounds = (1 - tol, 1 / (1 - tol)) if metric == "di" else (-tol, tol)
        factory = partial(FairnessThresholder, model, bias_metric=metric, bias_metric_range=bounds)
        return factory, partial(factory, bias_metric_range=(metric == "di") * np.ones(2))
    factory = partial(ThresholdOptimizer, estimator=model, constraints=CONSTRAINTS[metric])
    return partial(factory, tol=tol, randomized=rule_kind == "randomized"), factory


def _evaluate_rule(fitted, metric, population):
    """Return the gap and accuracy on `population`; for a randomized rule, their expectations."""
    X, y, groups = population.get_arrays()
    if hasattr(fitted, "predict_proba"):
        decisions = fitted.predict_proba(X, sensitive_features=groups)[:, 1]
    else:
        decisions = fitted.predict(X, sensitive_features=groups)
        groups = np.isin(groups, fitted.reference_groups_).astype(int)
    rows = y if metric == "eod" else slice(None)
    rates = np.bincount(groups[rows], decisions[rows]) / np.bincount(groups[rows])
    gap = np.ptp(rates) / ((rates.max() or 1) if metric == "di" else 1)
    return gap, np.mean(np.where(y, decisions, 1 - decisions))


def run_trials(population, rule_kind, metric, tol, row_count, trial_count):
    """Yield, per sample, the results of a fit by default, with `confidence`, and for exact parity.

    `rule_kind` is "FairnessThresholder", or "deterministic" or "randomized" for ThresholdOptimizer.
    """
    make_bounded, make_exact = _make_factories(rule_kind, metric, tol, population.model)
    random = np.random.default_rng(row_count)
    for _ in range(trial_count):
        X, y, groups = population.get_arrays(random.integers(len(population.y), size=row_count))
        estimators = {
            "default": make_bounded(),
            "confidence": make_bounded(confidence=0.95),
            "exact": make_exact(),
        }
        result = {}
        for name, estimator in estimators.items():
            with warnings.catch_warnings(action="ignore"):
                estimator.fit(X, y, sensitive_features=groups)
            gap, result[f"{name} accuracy"] = _evaluate_rule(estimator, metric, population)
            if name != "exact":
                result[f"{name} violated"] = gap > tol + 1e-12
                result[f"{name} forecast"] = estimator.break_probability_
        result["certified"] = estimators["confidence"].status_ != "infeasible"
        yield result


def summarize_trials(results):
    """Return fractions of the trials, and differences in accuracy in percentage points."""
    table = pd.DataFrame(results).astype(float)
    mean = table.mean()
    return {
        "certified": mean["certified"],
        "false certificates": np.mean(table["certified"] * table["confidence violated"]),
        "accuracy cost": 100 * (mean["default accuracy"] - mean["confidence accuracy"]),
        "below parity": 100 * (mean["exact accuracy"] - mean["confidence accuracy"]),
        **{name: mean[name] for name in ("default violated", "default forecast")},
        **{name: mean[name] for name in ("confidence violated", "confidence forecast")},
    }


def compute_weighted_coverage(trial_count=2000):
    """Return the coverage of 95% intervals for a rate of 2%.

    Positive labels are sampled with probability 0.1 and have weight 10.
    """
    random = np.random.default_rng(0)
    covered_count = 0
    for _ in range(trial_count):
        y = random.random(3000) < 0.002 / 0.982
        audit = FairnessMetrics(
            y, sensitive_features=np.zeros(3000), sample_weight=1 + 9 * y, weight_type="sampling"
        )
        low, high = audit.report(None, "selection_rate", 0.95).iloc[0, -2:]
        covered_count += low <= 0.02 <= high
    return covered_count / trial_count
