"""The stored state of FairnessMetrics: its counts and settings."""

from typing import Annotated, NamedTuple

from evenhand._data.category_values import check_category_parameter, strip_padding
from evenhand._data.groups import find_group_index
from evenhand._data.targets import find_positive_label
from evenhand._data.unknown_groups import find_default_reference
from evenhand._data.weights import WeightSummary, WeightType, check_total_weight
from evenhand._formatting import format_values
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import compute_group_weights
from evenhand._typing import Category, Name
from evenhand.metrics._confusion.accumulator import ConfusionAccumulator
from evenhand.metrics._labels import resolve_positive_label


class AuditState(NamedTuple):
    accumulator: Annotated[ConfusionAccumulator, SavedKey("tally")]
    reference_group: Annotated[object, SavedKey("reference")]
    pos_label: object
    intersect: bool
    has_labels: Annotated[bool, SavedKey("has_truth")]
    has_predictions: bool
    #: As the caller declared it.
    weight_type: WeightType | None
    weights: WeightSummary

    def check_invariants(self) -> None:
        # The messages name the stored keys.
        column_count = len(self.accumulator.attributes)
        require(
            len(self.accumulator.by_attribute) == (1 if self.intersect else column_count),
            "tally.audited must match tally.attributes and intersect",
        )
        if self.intersect and column_count > 1:
            require(
                all(
                    isinstance(group, tuple) and len(group) == column_count
                    for group in self.accumulator.by_attribute[0].groups
                ),
                "each intersection must have one value for each attribute",
            )
        require(
            self.has_labels or self.has_predictions, "has_truth or has_predictions must be True"
        )
        require(
            self.has_predictions or len(self.accumulator.models) == 1,
            "an audit without predictions must have one model",
        )
        self.check_settings()

    def check_settings(self) -> None:
        """Raise if pos_label, weight_type or reference_group is inconsistent with the counts."""
        resolve_positive_label(
            self.pos_label, self.accumulator.true_labels, self.accumulator.predicted_labels
        )
        self.resolve_weight_type()
        references = [self.reference_group]
        if isinstance(self.reference_group, dict):
            references = list(self.reference_group.values())
            attributes = self.attribute_names
            if unknown := [name for name in self.reference_group if name not in attributes]:
                raise ValueError(
                    f"reference_group names {format_values(unknown)}; the attributes are "
                    f"{format_values(attributes)}."
                )
        for reference in references:
            check_category_parameter(reference, "reference_group")

    def add_counts(self, accumulator: ConfusionAccumulator, weights: WeightSummary) -> AuditState:
        state = self._replace(
            accumulator=self.accumulator.merge(accumulator), weights=self.weights.merge(weights)
        )
        state.check_settings()
        return state

    @property
    def has_both_inputs(self) -> bool:
        return self.has_labels and self.has_predictions

    @property
    def attribute_indexes(self) -> range:
        return range(len(self.accumulator.by_attribute))

    @property
    def attribute_names(self) -> list[Name]:
        return name_attributes(self.accumulator.attributes, self.intersect)

    @property
    def model_names(self) -> list[Name]:
        if not self.has_predictions:
            return ["y_true"]
        names = self.accumulator.models
        if None not in names:
            return names
        return ["y_pred"] if len(names) == 1 else [f"y_pred_{index}" for index in range(len(names))]

    def resolve_pos_label(self) -> Category:
        label = find_positive_label(self.pos_label, self.accumulator.labels)
        original = check_category_parameter(self.pos_label, "pos_label")
        # The labels are normalized, but a string is reported in its original representation.
        return strip_padding(original) if type(original) is str else label

    def resolve_weight_type(self) -> WeightType | None:
        return self.weights.resolve_weight_type(self.weight_type)

    def find_explicit_reference(self, attribute_index: int, groups: list[Category]) -> int | None:
        """Return the index in `groups` of an attribute's reference_group, if it has one."""
        reference = self.reference_group
        if isinstance(reference, dict):
            reference = reference.get(self.attribute_names[attribute_index])
        return None if reference is None else find_group_index(reference, groups, "reference_group")

    def resolve_reference_group(self, attribute_index: int) -> Category:
        grouped = self.accumulator.by_attribute[attribute_index]
        check_total_weight(len(grouped.groups))
        index = self.find_explicit_reference(attribute_index, grouped.groups)
        if index is None:
            index = find_default_reference(grouped.groups, compute_group_weights(grouped.counts[0]))
        return grouped.groups[index]

    def find_reference_row(self, attribute_index: int) -> int:
        """Return the index of the reference group in the order for reports."""
        groups = self.accumulator.get_sorted_counts(attribute_index).groups
        return groups.index(self.resolve_reference_group(attribute_index))


def name_attributes(column_names: list[Name], intersect: bool) -> list[Name]:
    names = [
        f"sensitive_feature_{index}" if name is None else name
        for index, name in enumerate(column_names)
    ]
    return [" & ".join(map(str, names))] if intersect and len(names) > 1 else names
