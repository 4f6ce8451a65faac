"""The data frames of `FairnessMetrics.report` and `FairnessMetrics.adverse_impact`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand._data.unknown_groups import is_unknown_group
from evenhand._data.weights import apply_weight_type, check_total_weight
from evenhand._formatting import emit_warning, format_values
from evenhand._typing import Array, Category, Name
from evenhand._validation import compute_z_score
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.metrics._confusion.adverse_impact import (
    AdverseImpactCriteria,
    AttributeImpact,
    assess_impact,
)
from evenhand.metrics._confusion.columns import COUNT_METRICS, compute_columns
from evenhand.metrics._confusion.state import AuditState


class _Block(NamedTuple):
    """The rows of a table for one model and attribute."""

    model: Name
    attribute: Name
    groups: list[Category]
    columns: dict[str, Array]


def build_report_table(
    state: AuditState,
    metric_names: list[str],
    confidence: float | None,
    attribute_indexes: Iterable[int],
    *,
    warns_if_undefined: bool = True,
) -> pd.DataFrame:
    z = None if confidence is None else compute_z_score(confidence)
    has_intervals = z is not None and not set(metric_names) <= set(COUNT_METRICS)
    reference_rows = {index: state.find_reference_row(index) for index in attribute_indexes}
    attribute_names = state.attribute_names
    blocks = []
    for model_index, model in enumerate(state.model_names):
        for attribute_index, reference_row in reference_rows.items():
            grouped = state.accumulator.get_sorted_counts(attribute_index)
            counts = grouped.counts[model_index]
            if has_intervals:
                counts = apply_weight_type(counts, state.resolve_weight_type(), "confidence")
            columns: dict[str, Array] = {}
            for name in metric_names:
                columns |= compute_columns(name, counts, reference_row, z)
            blocks.append(
                _Block(
                    model=model,
                    attribute=attribute_names[attribute_index],
                    groups=grouped.groups,
                    columns=columns,
                )
            )
    keys, values = _concatenate_blocks(blocks)
    pos_label = state.resolve_pos_label()
    if warns_if_undefined:
        _warn_undefined({name: values[name] for name in metric_names}, keys["group"], pos_label)
    return _build_data_frame(keys, values, pos_label)


def _warn_undefined(values: dict[str, Array], groups: list[Category], pos_label: Category) -> None:
    undefined_masks = {
        name: ~np.isfinite(column)
        for name, column in values.items()
        if not np.isfinite(column).all()
    }
    if undefined_masks:
        rows = np.flatnonzero(np.any(list(undefined_masks.values()), axis=0))
        affected_groups = list(dict.fromkeys(groups[row] for row in rows))
        emit_warning(
            f"{', '.join(undefined_masks)}: undefined for the groups "
            f"{format_values(affected_groups)}, where a denominator is 0 in the group or its "
            f"reference (positive is {pos_label!r}).",
            UndefinedMetricWarning,
        )


def assess_attributes(
    state: AuditState, criteria: AdverseImpactCriteria, caller: str
) -> list[list[AttributeImpact]]:
    """Return the adverse impact by model and attribute. `caller` names the method in errors."""
    by_model: list[list[AttributeImpact]] = [[] for _ in state.model_names]
    for attribute_index, attribute in enumerate(state.attribute_names):
        grouped = state.accumulator.get_sorted_counts(attribute_index)
        groups = grouped.groups
        counts = grouped.counts
        check_total_weight(len(groups))
        reference_index = state.find_explicit_reference(attribute_index, groups)
        if grouped.ungrouped is not None:
            groups = [*groups, None]
            counts = np.concatenate([counts, grouped.ungrouped], axis=1)
        is_known = np.array([not (group is None or is_unknown_group(group)) for group in groups])
        if reference_index is not None:
            is_known[reference_index] = True
        counts = apply_weight_type(counts, state.resolve_weight_type(), caller)
        for results, model_counts in zip(by_model, counts, strict=True):
            impact = assess_impact(model_counts, is_known, reference_index, criteria)
            results.append(
                AttributeImpact(
                    attribute=attribute, groups=groups, counts=model_counts, impact=impact
                )
            )
    return by_model


def build_impact_table(state: AuditState, criteria: AdverseImpactCriteria) -> pd.DataFrame:
    by_model = assess_attributes(state, criteria, "adverse_impact")
    blocks = []
    # Why an attribute has no ratios.
    reasons: dict[Name, str] = {}
    for model, results in zip(state.model_names, by_model, strict=True):
        for result in results:
            blocks.append(
                _Block(
                    model=model,
                    attribute=result.attribute,
                    groups=result.groups,
                    columns=result.impact.columns,
                )
            )
            if result.impact.reference is None:
                reasons[result.attribute] = (
                    "reference_group has no selected row"
                    if result.impact.is_reference_explicit
                    else "no known group has both a fraction of at least "
                    f"min_share={criteria.min_share:g} of the rows and a selected row"
                )
    pos_label = state.resolve_pos_label()
    for reason in dict.fromkeys(reasons.values()):
        attributes = [attribute for attribute in reasons if reasons[attribute] == reason]
        emit_warning(
            f"There are no ratios for {format_values(attributes)}: {reason} (positive is "
            f"{pos_label!r}).",
            UndefinedMetricWarning,
        )
    keys, values = _concatenate_blocks(blocks)
    return _build_data_frame(keys, values, pos_label)


def _concatenate_blocks(
    blocks: list[_Block],
) -> tuple[dict[str, list[Category]], dict[str, Array]]:
    """Return the key columns and the value columns."""
    keys: dict[str, list[Category]] = {"model": [], "attribute": [], "group": []}
    for block in blocks:
        keys["model"] += [block.model] * len(block.groups)
        keys["attribute"] += [block.attribute] * len(block.groups)
        keys["group"] += block.groups
    values = {
        name: np.concatenate([block.columns[name] for block in blocks])
        for name in blocks[0].columns
    }
    return keys, values


def _build_data_frame(
    keys: dict[str, list[Category]], values: dict[str, Array], pos_label: Category
) -> pd.DataFrame:
    # By default, pandas would convert groups such as 1 and 2.5, or True and 2, to one type.
    has_mixed_types = len(set(map(type, keys["group"]))) > 1
    groups = pd.Series(keys["group"], dtype=object) if has_mixed_types else keys["group"]
    integer_columns = {
        name: values[name].astype(np.int64)
        for name in values.keys() & {*COUNT_METRICS, "selected"}
        if ((values[name] % 1 == 0) & (values[name] < 2**53)).all()
    }
    table = pd.DataFrame({**keys, "group": groups, **values, **integer_columns})
    table.attrs["pos_label"] = pos_label
    return table
