"""GroupBlindOptimizer's rows of the speed table."""

from functools import partial

import numpy as np
import real_data
from evenhand import _evenhand as core
from evenhand._constraints.presets import create_pairwise_problem
from evenhand._data.categorical import CategoryCodes
from evenhand.postprocessing import GroupBlindOptimizer
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from benches.baselines.peers import fit_exponentiated_gradient
from benches.harness import Case


def make_probabilities(row_count, group_count):
    """Return each row's probability of a positive label and of each group, and its true group."""
    random = np.random.default_rng(0)
    memberships = softmax(2 * random.normal(size=(row_count, group_count)), axis=1)
    groups = (
        (memberships.cumsum(axis=1) < random.random((row_count, 1)))
        .sum(axis=1)
        .clip(max=group_count - 1)
    )
    return (
        expit(1.5 * random.normal(size=row_count) - memberships @ np.linspace(0, 2, group_count)),
        memberships,
        groups,
    )


def make_search_call(positive_probabilities, memberships, groups, tol):
    """Return a call of the core's multiplier search, without the models."""
    problem = create_pairwise_problem(
        "demographic_parity", tol, "accuracy_score", None, None, None, "raise"
    )
    codes = CategoryCodes(
        groups.astype(np.uint8), list(range(memberships.shape[1])), memberships.shape[1]
    )
    return partial(
        core.solve_group_blind,
        positive_probabilities - 0.5,
        memberships / memberships.mean(axis=0),
        codes,
        None,
        problem,
    )


def make_cases():
    for group_count in (2, 5, 20):
        positive_probabilities, *rest = make_probabilities(1_000_000, group_count)
        label = f"1,000,000, {group_count} groups"
        lower_bound = ("sort", partial(np.sort, positive_probabilities))
        yield Case(
            call_name="GroupBlindOptimizer's search",
            data_label=label,
            function=make_search_call(positive_probabilities, *rest, 0.02),
            lower_bound=lower_bound,
        )

    X, y, groups = real_data.load_numeric_dataset("adult", categories=True)
    X = X.drop(columns="sex").to_numpy()[:32_561]
    y = y[:32_561]
    sex = groups["two"].cat.codes[:32_561]
    model = HistGradientBoostingClassifier(random_state=0)
    optimizer = GroupBlindOptimizer(model, tol=0.02)

    def check_similar_decisions(optimizer, predict_peer):
        assert np.mean(optimizer.predict(X) == predict_peer(X)) > 0.9, "the decisions differ"

    yield Case(
        call_name="GroupBlindOptimizer.fit",
        data_label="Adult, 32,561, by sex",
        function=partial(optimizer.fit, X, y, sensitive_features=sex),
        peer=("ExponentiatedGradient", partial(fit_exponentiated_gradient, model, X, y, sex, 0.02)),
        lower_bound=("the model", partial(model.fit, X, y)),
        check=check_similar_decisions,
    )
    for rows in (X, X[:1]):
        lower_bound = ("the model", partial(model.predict_proba, rows))
        yield Case(
            call_name="GroupBlindOptimizer.predict",
            data_label=f"Adult, {len(rows):,}",
            function=partial(optimizer.predict, rows),
            lower_bound=lower_bound,
        )
