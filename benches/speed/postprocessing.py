"""The post-processors' rows of the speed table. No time is spent in a model."""

from functools import partial

import fairlearn.postprocessing as fairlearn
import numpy as np
import pandas as pd
from evenhand.metrics import demographic_parity_difference
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer, trade_off_curve
from identity_classifier import IdentityClassifier

from benches.baselines.peers import (
    compute_oxonfair_frontier,
    fit_oxonfair_parity,
    make_aif360_reject_option,
)
from benches.harness import Case


def make_scores(row_count, group_count=2):
    random = np.random.default_rng(0)
    groups = (group_count * random.random(row_count) ** 1.3).astype(int)
    scores = 1 / (1 + np.exp(groups / (group_count - 1) - 1.5 * random.normal(size=row_count)))
    return scores, (random.random(row_count) < scores).astype(int), groups


def make_fit_call(estimator, scores, y, groups, **fit_params):
    return partial(estimator.fit, scores, y, sensitive_features=groups, **fit_params)


def check_similar_decisions(actual, expected):
    assert np.mean(actual == expected) > 0.9, "the decisions differ"


def make_thresholder_cases():
    class_name = "FairnessThresholder"
    for row_count in (1000, 12_000, 1_000_000):
        scores, y, groups = data = make_scores(row_count)
        thresholder = FairnessThresholder(bias_metric="spd")
        fit_peer, predict_peer = make_aif360_reject_option(*data)

        def check_accuracy(actual, _, y=y, predict_peer=predict_peer):
            assert abs(actual.bias_metric_value_) <= 0.05
            assert actual.validation_loss_ <= np.mean(predict_peer() != y) + 1e-9

        lower_bound = ("sort", partial(np.sort, scores))
        yield Case(
            call_name=f"{class_name}.fit",
            data_label=f"{row_count:,}",
            function=make_fit_call(thresholder, *data),
            peer=("AIF360", fit_peer),
            lower_bound=lower_bound,
            check=check_accuracy,
        )
        predict = partial(thresholder.predict, scores, sensitive_features=groups)
        yield Case(
            call_name=f"{class_name}.predict",
            data_label=f"{row_count:,}",
            function=predict,
            peer=("AIF360", predict_peer),
            lower_bound=("copy", scores.copy),
            check=check_similar_decisions,
        )
    yield Case(
        call_name=f"{class_name}.predict",
        data_label="1",
        function=partial(thresholder.predict, scores[:1], sensitive_features=groups[:1]),
    )
    yield Case(
        call_name=f"{class_name}.loss",
        data_label="1,000,000",
        function=partial(thresholder.loss, scores, y, sensitive_features=groups),
    )
    yield Case(
        call_name=f"{class_name}.fit",
        data_label="1,000,000",
        function=make_fit_call(thresholder, *data),
        lower_bound=lower_bound,
        threads=1,
    )
    variants = {
        "weights": make_fit_call(
            thresholder, *data, sample_weight=np.random.default_rng(1).random(row_count)
        ),
        "float32": make_fit_call(thresholder, scores.astype(np.float32), y, groups),
        "50 string groups, pandas": make_fit_call(
            thresholder, *map(pd.Series, (scores, y, make_scores(row_count, 50)[2].astype(str)))
        ),
        "confidence": make_fit_call(FairnessThresholder(confidence=0.95), *data),
        "MATLAB's grid": make_fit_call(FairnessThresholder(max_thresholds=100), *data),
    }
    for name, variant in variants.items():
        yield Case(
            call_name=f"{class_name}.fit",
            data_label=f"1,000,000, {name}",
            function=variant,
            lower_bound=lower_bound,
        )
    data = make_scores(10_000_000)
    yield Case(
        call_name=f"{class_name}.fit",
        data_label="10,000,000",
        function=make_fit_call(thresholder, *data),
        lower_bound=("sort", partial(np.sort, data[0])),
    )


def make_optimizer_cases():
    class_name = "ThresholdOptimizer"
    for row_count, group_count, constraint in [
        (1000, 2, "demographic_parity"),
        (1_000_000, 50, "demographic_parity"),
        (1_000_000, 4, "equalized_odds"),
    ]:
        scores, y, groups = make_scores(row_count, group_count)
        optimizer = ThresholdOptimizer(constraints=constraint)
        X = scores[:, None]
        peer_optimizer = fairlearn.ThresholdOptimizer(
            estimator=IdentityClassifier(), prefit=True, constraints=constraint
        )

        def check_accuracy(actual, expected, X=X, y=y, groups=groups):
            actual, expected = (
                predict(X, sensitive_features=groups)
                for predict in (actual.predict_proba, expected._pmf_predict)
            )
            assert np.mean(np.choose(y, actual.T)) >= np.mean(np.choose(y, expected.T)) - 1e-8

        label = f"{row_count:,}, {group_count} groups, {constraint}"
        lower_bound = ("sort", partial(np.sort, scores))
        yield Case(
            call_name=f"{class_name}.fit",
            data_label=label,
            function=make_fit_call(optimizer, scores, y, groups),
            peer=("fairlearn", make_fit_call(peer_optimizer, X, y, groups)),
            lower_bound=lower_bound,
            check=check_accuracy,
        )
        predictions = [
            partial(estimator.predict, X, sensitive_features=groups, random_state=0)
            for estimator in (optimizer, peer_optimizer)
        ]
        yield Case(
            call_name=f"{class_name}.predict",
            data_label=label,
            function=predictions[0],
            peer=("fairlearn", predictions[1]),
            check=check_similar_decisions,
        )
    yield Case(
        call_name=f"{class_name}.predict_proba",
        data_label=label,
        function=partial(optimizer.predict_proba, scores, sensitive_features=groups),
    )
    for name, ids in {
        "integer": np.arange(row_count),
        "string": pd.Series(np.arange(row_count)).astype(str),
    }.items():
        by_id = partial(optimizer.predict, scores, sensitive_features=groups, row_ids=ids)
        yield Case(
            call_name=f"{class_name}.predict", data_label=f"{label}, {name} row_ids", function=by_id
        )
    predictions = [
        partial(estimator.predict, X[:1], sensitive_features=groups[:1])
        for estimator in (optimizer, peer_optimizer)
    ]
    yield Case(
        call_name=f"{class_name}.predict",
        data_label="1",
        function=predictions[0],
        peer=("fairlearn", predictions[1]),
        check=lambda *results: np.testing.assert_equal(*map(np.shape, results)),
    )
    weights = np.random.default_rng(1).random(row_count)
    yield Case(
        call_name=f"{class_name}.fit",
        data_label=f"{label}, weights",
        function=make_fit_call(optimizer, scores, y, groups, sample_weight=weights),
        lower_bound=lower_bound,
    )
    yield make_oxonfair_case(1000, 2)
    yield make_oxonfair_case(1_000_000, 2)
    certified = ThresholdOptimizer(randomized=False, tol=0.05, confidence=0.95)
    yield Case(
        call_name=f"{class_name}.fit",
        data_label="1,000,000, 4 groups, confidence",
        function=make_fit_call(certified, scores, y, groups),
        lower_bound=lower_bound,
    )
    data = make_scores(10_000_000, 4)
    yield Case(
        call_name=f"{class_name}.fit",
        data_label=f"10,000,000, 4 groups, {constraint}",
        function=make_fit_call(optimizer, *data),
        lower_bound=("sort", partial(np.sort, data[0])),
    )


def make_trade_off_cases():
    """The lower bound of each case is one fit without a budget."""
    scores, y, groups = data = make_scores(1_000_000)

    def check_frontier(_, frontier):
        accuracy, gaps = frontier
        curve = compute_curve(ThresholdOptimizer(randomized=False), np.minimum(gaps + 1e-7, 1))
        assert np.all(curve.table["accuracy"] >= accuracy - 1e-7)

    def compute_curve(estimator, tols=None):
        tols = np.linspace(0, 0.25, 50) if tols is None else tols
        return trade_off_curve(estimator, scores, y, sensitive_features=groups, tols=tols)

    for randomized in (False, True):
        make_optimizer = partial(ThresholdOptimizer, randomized=randomized, tol=0.05)
        label = f"1,000,000, randomized={randomized}"
        lower_bound = ("fit", make_fit_call(make_optimizer(), *data))
        for constraint in ("demographic_parity", "true_positive_rate_parity"):
            budget_fit = make_fit_call(make_optimizer(constraints=constraint, budget=0.2), *data)
            yield Case(
                call_name="ThresholdOptimizer.fit",
                data_label=f"{label}, {constraint}, budget",
                function=budget_fit,
                lower_bound=lower_bound,
            )
        peer = None if randomized else ("OxonFair", partial(compute_oxonfair_frontier, *data))
        yield Case(
            call_name="trade_off_curve",
            data_label=f"{label}, 50 tols",
            function=partial(compute_curve, make_optimizer()),
            peer=peer,
            lower_bound=lower_bound,
            check=check_frontier,
        )
        yield Case(
            call_name="trade_off_curve",
            data_label=f"{label}, 50 tols, budget",
            function=partial(compute_curve, make_optimizer(budget=0.2)),
            lower_bound=lower_bound,
        )
    five_group_fit = make_fit_call(
        ThresholdOptimizer(randomized=False, tol=0.05, budget=0.2), *make_scores(1_000_000, 5)
    )
    yield Case(
        call_name="ThresholdOptimizer.fit",
        data_label="1,000,000, 5 groups, randomized=False, budget",
        function=five_group_fit,
    )


def make_five_group_cases():
    yield make_oxonfair_case(1_000_000, 5)


def make_oxonfair_case(row_count, group_count):
    scores, y, groups = data = make_scores(row_count, group_count)

    def check_accuracy(actual, predict_peer):
        decisions = actual.predict(scores, sensitive_features=groups)
        assert demographic_parity_difference(y, decisions, sensitive_features=groups) <= 0.05 + 1e-9
        assert np.mean(decisions == y) >= np.mean(predict_peer() == y)

    return Case(
        call_name="ThresholdOptimizer.fit",
        data_label=f"{row_count:,}, {group_count} groups, randomized=False",
        function=make_fit_call(ThresholdOptimizer(randomized=False, tol=0.05), *data),
        peer=("OxonFair", partial(fit_oxonfair_parity, *data, 0.05)),
        lower_bound=("sort", partial(np.sort, scores)),
        check=check_accuracy,
    )
