"""FairnessMetrics."""

import html
from copy import copy
from typing import Self

import pandas as pd

from evenhand._base import set_public_module
from evenhand._data.category_values import normalize_category
from evenhand._data.inputs import Inputs
from evenhand._data.weights import WeightType, check_weight_type
from evenhand._formatting import format_values
from evenhand._plotting import Axes
from evenhand._serialization.mixins import JsonMixin
from evenhand._statistics.confusion import BIAS_METRICS
from evenhand._typing import Category, Name, TableLike
from evenhand._validation import check_boolean
from evenhand.metrics._checks import check_has_groups
from evenhand.metrics._confusion.adverse_impact import AdverseImpactCriteria
from evenhand.metrics._confusion.columns import (
    ALL_METRICS,
    GROUP_METRICS,
    check_metric_name,
    get_metric_title,
    list_available_metrics,
    resolve_metric_names,
)
from evenhand.metrics._confusion.counting import CountedBatch, CountOptions, count_batch
from evenhand.metrics._confusion.plot import Panel, plot_bars
from evenhand.metrics._confusion.state import AuditState, name_attributes
from evenhand.metrics._confusion.tables import build_impact_table, build_report_table


@set_public_module("evenhand.metrics")
class FairnessMetrics(JsonMixin):
    """An audit of labels or of models' decisions, group by group.

    It holds weighted confusion counts and no rows, so batches can be added with `update`, and
    audits of separate shards with ``+``.

    Parameters
    ----------
    y_true : vector of shape (n_samples,)
        A row without a label counts in selection rates and group sizes.
    y_pred : vector, or a dict or table with a vector for each model, optional
        Without it, the true labels are audited.
    sensitive_features : vector, dict or table with n_samples rows
        Each column is audited by itself.
    reference_group : group, or a dict with one for some attributes, optional
        What the other groups are compared with. By default the most frequent group so far, and in
        `adverse_impact` and `to_html` the one with the highest selection rate. A group with a name
        such as "Unknown" is never the default.
    pos_label : label, optional
        The favourable outcome. Required unless the labels are 0/1, -1/1 or booleans. With
        more than two classes, all the others count as one.
    sample_weight : vector of shape (n_samples,), optional
    weight_type : {"frequency", "sampling"}, optional
        Whether each weight is a number of identical rows, or a survey weight. Intervals and
        verdicts require it if the weights are integers and some exceed 1. Fractional weights are
        sampling weights.
    intersect : bool, default=False
        Audit the observed combinations of the sensitive columns instead.

    Examples
    --------
    >>> from evenhand.metrics import FairnessMetrics
    >>> y_true, y_pred = [1, 1, 0, 0, 1, 1, 0, 0], {"old": [1, 1, 1, 0, 1, 0, 0, 0]}
    >>> audit = FairnessMetrics(y_true, y_pred, sensitive_features={"sex": list("mmmmffff")})
    >>> audit.report(["spd", "eod"], ["count"])
      model attribute group  spd  eod  count
    0   old       sex     f  0.0  0.0      4
    1   old       sex     m  0.5  0.5      4
    """

    _fit_type = AuditState

    def __init__(
        self,
        y_true: TableLike,
        y_pred: TableLike = None,
        *,
        sensitive_features: TableLike,
        reference_group: object = None,
        pos_label: object = None,
        sample_weight: TableLike = None,
        weight_type: WeightType | None = None,
        intersect: bool = False,
    ) -> None:
        weight_type = check_weight_type(weight_type)
        options = CountOptions(
            pos_label=pos_label, intersect=check_boolean("intersect", intersect), for_reports=True
        )
        batch = _count_and_warn(options, y_true, y_pred, sensitive_features, sample_weight)
        self._fit = AuditState(
            accumulator=batch.accumulator,
            reference_group=copy(reference_group),
            pos_label=pos_label,
            intersect=options.intersect,
            has_labels=y_true is not None,
            has_predictions=y_pred is not None,
            weight_type=weight_type,
            weights=batch.weights,
        )
        self._fit.check_settings()

    def update(
        self,
        y_true: TableLike,
        y_pred: TableLike = None,
        *,
        sensitive_features: TableLike,
        sample_weight: TableLike = None,
    ) -> Self:
        """Add a batch of rows, with the same models, attributes and `weight_type`.

        Parameters
        ----------
        y_true, y_pred, sensitive_features, sample_weight
            As in the constructor.

        Returns
        -------
        self
        """
        state = self._fit
        if (y_true is not None, y_pred is not None) != (state.has_labels, state.has_predictions):
            raise ValueError("y_true and y_pred must be passed, or None, as in the first batch.")
        options = CountOptions(
            pos_label=state.pos_label,
            intersect=state.intersect,
            previous=state.accumulator,
            for_reports=True,
        )
        batch = _count_and_warn(options, y_true, y_pred, sensitive_features, sample_weight)
        self._fit = state.add_counts(batch.accumulator, batch.weights)
        return self

    def __add__(self, other: FairnessMetrics) -> Self:
        if not isinstance(other, FairnessMetrics):
            return NotImplemented
        other_settings = other._get_settings()
        differences = [
            f"{name} is {value!r} and {other_settings[name]!r}"
            for name, value in self._get_settings().items()
            if value != other_settings[name]
        ]
        weight_type = self._fit.weight_type or other._fit.weight_type
        if other._fit.weight_type not in (None, weight_type):
            differences.append(f"weight_type is {weight_type!r} and {other._fit.weight_type!r}")
        if differences:
            raise ValueError(f"Cannot add FairnessMetrics objects: {'; '.join(differences)}.")
        total = copy(self)
        state = self._fit._replace(weight_type=weight_type)
        total._fit = state.add_counts(other._fit.accumulator, other._fit.weights)
        return total

    def __radd__(self, other: int) -> Self:
        return copy(self) if other == 0 else NotImplemented  # sum() starts from 0.

    def _get_settings(self) -> dict[str, object]:
        """Return the settings that must be equal in two audits that are added."""
        return {
            "pos_label": normalize_category(self.pos_label),
            "reference_group": self._fit.reference_group,
            "intersect": self._fit.intersect,
            "the presence of y_true": self._fit.has_labels,
            "the presence of y_pred": self._fit.has_predictions,
        }

    @property
    def pos_label(self) -> Category:
        """The effective favourable outcome."""
        return self._fit.resolve_pos_label()

    @property
    def reference_group(self) -> Category | dict[Name, Category]:
        """The effective reference group. With several attributes, a dict with one for each."""
        groups = [*map(self._fit.resolve_reference_group, self._fit.attribute_indexes)]
        if len(groups) == 1:
            return groups[0]
        return dict(zip(self._fit.attribute_names, groups, strict=True))

    @property
    def weight_type(self) -> WeightType | None:
        """The effective weight type, or None if the weights so far could be of either type."""
        return self._fit.resolve_weight_type()

    def report(
        self,
        bias_metrics: object = "all",
        group_metrics: object = None,
        confidence: float | None = None,
    ) -> pd.DataFrame:
        """Tabulate metrics, with a row for each model, attribute and group.

        Parameters
        ----------
        bias_metrics : "all", str, list of str or None, default="all"
            Each group against the reference: "spd", "di", "eod", "aaod".
        group_metrics : "all", str, list of str or None, default=None
            "count", "size_ratio", "tp", "tn", "fp", "fn", "tpr", "tnr", "fpr", "fnr", "fdr",
            "for", "ppv", "npv", "selection_rate", "rejection_rate", "accuracy".
        confidence : float, optional
            Add ``<metric>_low`` and ``<metric>_high`` for everything but counts.

        Returns
        -------
        pandas.DataFrame
            An undefined value is NaN, with an ``UndefinedMetricWarning``.
            ``attrs["pos_label"]`` is the favourable outcome.
        """
        state = self._fit
        available_bias_metrics = list_available_metrics(BIAS_METRICS, state.has_both_inputs)
        available_group_metrics = list_available_metrics(GROUP_METRICS, state.has_both_inputs)
        names = [
            *resolve_metric_names("bias_metrics", bias_metrics, available_bias_metrics),
            *resolve_metric_names("group_metrics", group_metrics, available_group_metrics),
        ]
        return build_report_table(state, names, confidence, state.attribute_indexes)

    def adverse_impact(
        self, threshold: float = 0.8, *, min_share: float = 0.02, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Compare each group's selection rate with a reference, as the four-fifths rule does.

        The reference is `reference_group` if that was given, and otherwise the highest rate.

        Parameters
        ----------
        threshold : float, default=0.8
            The minimum ratio that is not flagged.
        min_share : float, default=0.02
            A group with a smaller fraction of the rows whose group is known is never the default
            reference. Its verdict is "too small to judge" unless the evidence is conclusive.
        confidence : float, default=0.95
            The level of each ratio's interval. If no group is truly below the threshold, the
            probability of flagging any group of an attribute is at most ``1 - confidence``.

        Returns
        -------
        pandas.DataFrame
            For each model, attribute and group: ``count``, ``selected``, ``selection_rate``,
            ``impact_ratio`` with its ``_low`` and ``_high``, ``adjusted_upper_bound`` and
            ``verdict``. A group is flagged if that bound, which is adjusted for the number of
            comparisons, is under `threshold`. Rows whose group is missing are counted under the
            group None.

        Examples
        --------
        >>> from evenhand.metrics import FairnessMetrics
        >>> hired = [1] * 60 + [0] * 40 + [1] * 30 + [0] * 70
        >>> audit = FairnessMetrics(hired, sensitive_features=["m"] * 100 + ["f"] * 100)
        >>> audit.adverse_impact()[["group", "selected", "impact_ratio", "verdict"]]
          group  selected  impact_ratio              verdict
        0     f        30           0.5  below the threshold
        1     m        60           1.0            not below
        """
        criteria = AdverseImpactCriteria.from_parameters(threshold, min_share, confidence)
        return build_impact_table(self._fit, criteria)

    def to_html(
        self,
        threshold: float = 0.8,
        *,
        min_share: float = 0.02,
        confidence: float = 0.95,
        title: str = "Fairness report",
    ) -> str:
        """Return one self-contained page, for lay readers to view or print.

        It has the overall figures, `adverse_impact`'s table with charts, and error rates by group.

        Parameters
        ----------
        threshold, min_share, confidence
            As in `adverse_impact`.
        title : str, default="Fairness report"

        Returns
        -------
        str
            In ASCII, so that it can be saved in any encoding.

        Examples
        --------
        >>> from evenhand.metrics import FairnessMetrics
        >>> FairnessMetrics([1, 0, 1, 1], sensitive_features=list("aabb")).to_html()[:15]
        '<!DOCTYPE html>'
        """
        # Imported on first use, so that importing evenhand does not import Jinja2.
        from evenhand.metrics._confusion.html_report import render_report

        criteria = AdverseImpactCriteria.from_parameters(threshold, min_share, confidence)
        return render_report(self._fit, criteria, str(title))

    def plot(
        self,
        metric: str,
        *,
        attribute: object = None,
        confidence: float | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a metric as bars by group, with one colour for each model.

        Parameters
        ----------
        metric : str
            Any that `report` takes.
        attribute : name, optional
            By default all, one below the other.
        confidence : float, optional
            Draw intervals at this level.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        state = self._fit
        available = list_available_metrics(ALL_METRICS, state.has_both_inputs)
        name = check_metric_name("metric", metric, available)
        attributes = state.attribute_names
        if attribute is not None and attribute not in attributes:
            raise ValueError(
                f"attribute must be one of {format_values(attributes)}; got {attribute!r}."
            )
        indexes = state.attribute_indexes if attribute is None else [attributes.index(attribute)]
        panels = [
            Panel(
                table=build_report_table(state, [name], confidence, [index]),
                reference_row=state.find_reference_row(index) if name in BIAS_METRICS else None,
            )
            for index in indexes
        ]
        return plot_bars(panels, name, get_metric_title(name), len(state.model_names), ax)

    def _build_overview(self) -> tuple[str, pd.DataFrame | None]:
        """Return the heading and the table for `__repr__` and `_repr_html_`."""
        try:
            references = self.reference_group
        except ValueError as error:  # A later batch may add the first rows, or the reference group.
            return f"FairnessMetrics: {error}", None
        state = self._fit
        bias_metrics = list_available_metrics(BIAS_METRICS, state.has_both_inputs)
        names = ["count", "selection_rate", *bias_metrics]
        heading = (
            f"FairnessMetrics: favourable outcome {self.pos_label!r}, reference {references!r}"
        )
        table = build_report_table(
            state, names, None, state.attribute_indexes, warns_if_undefined=False
        )
        return heading, table.round(dict.fromkeys(names, 3))  # Numeric groups stay exact.

    def __repr__(self) -> str:
        heading, table = self._build_overview()
        if table is None:
            return heading
        return f"{heading}\n{table.to_string(index=False, max_rows=60)}"

    def _repr_html_(self) -> str:
        heading, table = self._build_overview()
        body = "" if table is None else table.to_html(index=False, max_rows=60, escape=True)
        # The classes keep notebooks from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(heading)}</p>{body}</div>'
        )


def _count_and_warn(
    options: CountOptions,
    y_true: TableLike,
    y_pred: TableLike,
    sensitive_features: TableLike,
    sample_weight: TableLike,
) -> CountedBatch:
    check_has_groups(sensitive_features)
    inputs = Inputs(
        sensitive_features=sensitive_features, y=y_true, sample_weight=sample_weight, y_pred=y_pred
    )
    batch = count_batch(options, inputs)
    attributes = name_attributes(batch.accumulator.attributes, options.intersect)
    batch.missing_counts.emit_warning(
        list(zip(attributes, batch.ungrouped_row_counts, strict=True))
    )
    return batch
