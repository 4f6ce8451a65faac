"""Confusion counts by model, attribute and group, which can be merged and stored."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand._data.categorical import MAX_METRIC_GROUPS
from evenhand._data.category_index import collect_categories, index_groups
from evenhand._data.category_values import convert_to_python_scalar, normalize_category
from evenhand._serialization.invariants import check_range, check_shape, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import (
    check_counts,
    compute_group_weights,
    get_squared_weights,
    get_weights,
)
from evenhand._typing import Category, Counts, Name
from evenhand.metrics._labels import merge_labels


class GroupedCounts(NamedTuple):
    """The counts for one attribute."""

    groups: list[Category]
    #: By model, and then by group.
    counts: Counts
    #: Likewise for the rows whose group is missing, as one group, if there are any.
    ungrouped: Counts | None

    def check_invariants(self) -> None:
        _check_categories("groups", self.groups)
        _check_confusion_counts("counts", self.counts, (None, len(self.groups)))
        if self.ungrouped is not None:
            check_shape("ungrouped", self.ungrouped, (len(self.counts), 1, 3, 2, 2))
            if not np.isnan(self.ungrouped).all():  # Format 1 did not store these counts.
                _check_confusion_counts("ungrouped", self.ungrouped, (None, 1))

    def merge(self, other: GroupedCounts) -> GroupedCounts:
        index = index_groups(self.groups + other.groups, "sensitive_features", MAX_METRIC_GROUPS)
        groups = index.categories
        counts = np.zeros((len(self.counts), len(groups), *self.counts.shape[2:]))
        codes = np.array(index.codes, np.intp)
        np.add.at(
            counts.swapaxes(0, 1), codes, np.hstack([self.counts, other.counts]).swapaxes(0, 1)
        )
        ungrouped = [part for part in (self.ungrouped, other.ungrouped) if part is not None]
        return GroupedCounts(
            groups=groups, counts=counts, ungrouped=np.sum(ungrouped, axis=0) if ungrouped else None
        )

    def sort_groups(self, category_orders: list[list[Category]]) -> GroupedCounts:
        """Return the counts sorted by the ordered categories of each sensitive column."""
        if not any(category_orders):
            return self
        is_intersection = len(category_orders) > 1
        keys = [normalize_category(group if is_intersection else (group,)) for group in self.groups]
        ranks = []
        for order, column in zip(category_orders, zip(*keys, strict=True), strict=False):
            values = dict.fromkeys(order + collect_categories(column, "", len(column)))
            rank_by_value = {value: rank for rank, value in enumerate(values)}
            ranks.append([rank_by_value[value] for value in column])
        codes = np.lexsort(ranks[::-1]) if ranks else np.arange(0)
        return GroupedCounts(
            groups=[self.groups[code] for code in codes],
            counts=self.counts.take(codes, axis=1),
            ungrouped=self.ungrouped,
        )


class ConfusionAccumulator(NamedTuple):
    #: The names of the models and of the sensitive columns, each None if it had none.
    models: list[Name]
    attributes: list[Name]
    true_labels: list[Category]
    predicted_labels: list[Category]
    #: One entry for each sensitive column, or one for their intersection.
    by_attribute: Annotated[list[GroupedCounts], SavedKey("audited")]
    #: Each sensitive column's ordered categories, if any column has some.
    category_orders: Annotated[list[list[Category]] | None, SavedKey("orders")]

    def check_invariants(self) -> None:
        require(self.models and self.attributes, "models and attributes must not be empty")
        _check_categories("true_labels", self.true_labels)
        _check_categories("predicted_labels", self.predicted_labels)
        require(
            all(len(grouped.counts) == len(self.models) for grouped in self.by_attribute),
            "counts must have one entry for each model",
        )
        if self.category_orders is not None:
            require(
                len(self.category_orders) == len(self.attributes), "orders must match attributes"
            )

    @property
    def labels(self) -> list[Category]:
        return merge_labels(self.true_labels, self.predicted_labels)

    def get_sorted_counts(self, attribute_index: int) -> GroupedCounts:
        """Return an entry of `by_attribute`, with its groups in the order for reports."""
        orders = self.category_orders or []
        if len(self.by_attribute) > 1:
            orders = orders[attribute_index : attribute_index + 1]
        return self.by_attribute[attribute_index].sort_groups(orders)

    def merge(self, other: ConfusionAccumulator) -> ConfusionAccumulator:
        if (self.models, self.attributes) != (other.models, other.attributes):
            raise ValueError(
                f"Cannot merge counts of the models {other.models} by the attributes "
                f"{other.attributes} into those of {self.models} by {self.attributes}."
            )
        orders = self.category_orders or other.category_orders
        if self.category_orders and other.category_orders:
            orders = [*map(_merge_orders, self.category_orders, other.category_orders, strict=True)]
        return ConfusionAccumulator(
            models=self.models,
            attributes=self.attributes,
            true_labels=merge_labels(self.true_labels, other.true_labels),
            predicted_labels=merge_labels(self.predicted_labels, other.predicted_labels),
            by_attribute=[
                *map(GroupedCounts.merge, self.by_attribute, other.by_attribute, strict=True)
            ],
            category_orders=orders,
        )


def _merge_orders(first: list[Category], second: list[Category]) -> list[Category]:
    """Return the longer order, followed by the categories that only the shorter one has."""
    return list(dict.fromkeys(first + second if len(first) >= len(second) else second + first))


def _check_categories(name: str, values: list[Category]) -> None:
    check_unique(name, values)
    require(None not in map(convert_to_python_scalar, values), f"{name} must have no missing value")


def _check_confusion_counts(
    name: str, counts: Counts, leading_shape: tuple[int | None, ...]
) -> None:
    check_counts(name, counts, leading_shape)
    weights = get_weights(counts)
    squares = get_squared_weights(counts)
    # Sample weights are at most 1e100, so the square of any real total is finite.
    check_range(name, weights, 0, 1e150)
    # The ratio is an effective number of rows. Squares of smaller weights can underflow.
    is_normal = weights > 1e-140
    with np.errstate(divide="ignore", over="ignore"):
        effective_sizes = weights[is_normal] ** 2 / squares[is_normal]
    check_range(f"the effective sizes in {name}", effective_sizes, 1 - 1e-9, 1e30)
    check_range(f"the squared weights of empty {name}", squares[~is_normal], 0, 1e-270)
    require(
        (compute_group_weights(counts) > 0).all(),
        f"{name} must have a positive total for each group",
    )
