"""The counts and metrics of a trade-off curve's rules."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from evenhand._constraints.problem import Problem
from evenhand._data.dataset import EncodedDataset
from evenhand._data.groups import match_groups
from evenhand._data.inputs import Inputs
from evenhand._data.missing_values import MissingValueCounts, MissingValuePolicy
from evenhand._data.partitions import Partitions
from evenhand._data.weights import check_total_weight
from evenhand._formatting import emit_warning, format_values
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._meta_estimator.threshold_check import compute_baseline_decisions
from evenhand._statistics.confusion import RATE_REQUIREMENTS, RATE_TITLES, compute_rate
from evenhand._typing import Category, Counts, TableLike
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.postprocessing._parity_optimizer import ParityRule
from evenhand.postprocessing._thresholds.baseline import count_baseline
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._validation_set import ValidationSet


def count_on_test_set(
    pipeline: ScorePipeline,
    baseline: ThresholdMixtures,
    rules: Sequence[ParityRule],
    inputs: Inputs,
    ignore_unknown: bool,
) -> list[Counts]:
    """Return each group's counts under `baseline`, followed by those under each of `rules`."""
    if inputs.y is None:
        raise ValueError("evaluate requires y to be passed, but the target y is None.")

    def count_partition(partition: Inputs) -> tuple[list[Counts], MissingValueCounts]:
        X, test_set = _build_test_set(pipeline, partition, ignore_unknown)
        model_counts = test_set.count_model_decisions()
        count_rule = rules[0].create_counter(X, test_set)
        baseline_counts = count_baseline(test_set, rules[0].problem, baseline)
        rule_counts = [count_rule(rule) if rule.is_applied else model_counts for rule in rules]
        return [baseline_counts, *rule_counts], test_set.dataset.missing_counts

    counts, missing_counts = zip(*Partitions(count_partition, inputs).gather(), strict=True)
    MissingValueCounts.sum_counts(missing_counts).emit_warning()
    total = np.sum(counts, axis=0)
    check_total_weight(total.sum())
    return list(total)


def _build_test_set(
    pipeline: ScorePipeline, partition: Inputs, ignore_unknown: bool
) -> tuple[TableLike, ValidationSet]:
    """Return the model's input and the scored rows, with the group codes of `pipeline`."""
    X, columns = pipeline.column_assignment.split_inputs(partition)
    check_total_weight(columns.row_count)
    columns.groups = pipeline.reorder_group_columns(columns.groups)
    dataset = EncodedDataset.from_columns(columns, MissingValuePolicy())
    pipeline.model.classes.check_known_labels(dataset.labels.categories)
    observed_groups = np.fromiter(dataset.groups.categories, object)
    code_map = (
        match_groups([observed_groups], pipeline.groups, ignore_unknown).to_row_codes().tolist()
    )
    codes = dataset.groups.codes.remap_codes(code_map, len(pipeline.groups))
    scores = pipeline.model.compute_scores(X)
    return X, ValidationSet(
        pipeline=pipeline,
        dataset=dataset._replace(groupings=[dataset.groups._replace(codes=codes)]),
        scores=scores,
        model_decisions=compute_baseline_decisions(pipeline.model, X, scores),
    )


def tabulate_metrics(problem: Problem, counts_by_rule: list[Counts]) -> pd.DataFrame:
    """Return a row for each rule, with its gap, objective, accuracy and selection rate."""
    counts = np.array(counts_by_rule)
    rates = [values.reshape(len(counts), -1) for values in problem.compute_rates(counts)]
    totals = counts.sum(axis=1)
    return pd.DataFrame(
        {
            "gap": problem.compute_reported_gap(rates),
            "objective": problem.compute_objective(totals),
            "accuracy": compute_rate("accuracy", totals),
            "selection_rate": compute_rate("selection_rate", totals),
        }
    )


def warn_about_undefined_gaps(
    problem: Problem, groups: list[Category], counts_by_rule: list[Counts]
) -> None:
    """Warn about each reason why a gap is NaN or excludes a group."""
    for name in problem.comparison.rates:
        title = RATE_TITLES[name]
        rates = compute_rate(name, np.array(counts_by_rule)).reshape(len(counts_by_rule), -1)
        undefined_groups = list(compress(groups, np.isnan(rates[0])))
        is_comparable = len(groups) - len(undefined_groups) >= 2
        if undefined_groups:
            effect = "The gap excludes them." if is_comparable else "The gap is NaN."
            emit_warning(
                f"The {title} is undefined for the groups {format_values(undefined_groups)}, which "
                f"have no {RATE_REQUIREMENTS.get(name, 'rows')}. {effect}",
                UndefinedMetricWarning,
            )
        elif not is_comparable:
            emit_warning(
                f"There is only one group, {groups[0]!r}. The gap is NaN.", UndefinedMetricWarning
            )
        if is_comparable and problem.comparison.is_ratio and not np.fmax.reduce(rates, 1).all():
            emit_warning(
                f"The gap is NaN where the {title} is 0 in every group, since the ratio is 0/0.",
                UndefinedMetricWarning,
            )
