"""An audit as one self-contained page for lay readers. The prose is in report.html.jinja."""

import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup, escape

from evenhand import _evenhand as core
from evenhand._statistics.confusion import (
    POSITIVE,
    compute_group_weights,
    compute_rate,
    get_labeled_weights,
    get_weights,
)
from evenhand._typing import Category, Counts, Mask
from evenhand.metrics._confusion import adverse_impact as verdicts
from evenhand.metrics._confusion.adverse_impact import (
    ROUNDING_FACTOR,
    AdverseImpactCriteria,
    AttributeImpact,
)
from evenhand.metrics._confusion.state import AuditState
from evenhand.metrics._confusion.tables import assess_attributes

#: In the order of the template's columns.
_ERROR_RATES = ("accuracy", "fnr", "fpr")
_UNDEFINED = "\N{EN DASH}"


class _ImpactRow(NamedTuple):
    """A row of the adverse impact table. The fields after `is_reference` are its columns."""

    group: Category
    is_reference: bool
    weight: float
    selected: float
    selection_rate: float
    impact_ratio: float
    impact_ratio_low: float
    impact_ratio_high: float
    adjusted_upper_bound: float
    verdict: str


class _ErrorRow(NamedTuple):
    group: Category
    labeled_weight: float
    rates: list[float]
    #: The effective sample size of each rate's denominator.
    sample_sizes: list[float]


class _Totals(NamedTuple):
    weight: float
    selected: float
    selection_rate: float
    error_rates: list[float]


class _ChartAxes(NamedTuple):
    #: The selection rate whose impact ratio equals the threshold.
    threshold_rate: float
    max_rate: float
    max_ratio: float


class _Section:
    """What the template shows for one model and attribute."""

    def __init__(self, result: AttributeImpact, criteria: AdverseImpactCriteria) -> None:
        self._result = result
        self._criteria = criteria
        self._columns = result.impact.columns
        self.attribute = result.attribute
        self.find_groups = result.find_groups
        self.is_reference_explicit = result.impact.is_reference_explicit
        self.rows = self._build_impact_rows()
        reference_index = result.impact.reference
        self.reference = None if reference_index is None else self.rows[reference_index]
        self.compared_rows = [row for row in self.rows if row.verdict != verdicts.UNKNOWN]
        self.judged_verdicts = [
            row.verdict for row in self.compared_rows if row.verdict != verdicts.TOO_SMALL
        ]

    def _build_impact_rows(self) -> list[_ImpactRow]:
        columns = {name: column.tolist() for name, column in self._columns.items()}
        columns["weight"] = columns.pop("count")  # A field must not hide tuple.count.
        return [
            _ImpactRow(
                group=group,
                is_reference=index == self._result.impact.reference,
                **{name: column[index] for name, column in columns.items()},
            )
            for index, group in enumerate(self._result.groups)
        ]

    def build_error_rows(self) -> list[_ErrorRow]:
        counts = self._result.counts
        weights = get_labeled_weights(counts).sum(axis=(1, 2)).tolist()
        rates = np.transpose([compute_rate(name, counts) for name in _ERROR_RATES]).tolist()
        sizes = np.transpose(
            [core.compute_effective_sample_size(name, counts) for name in _ERROR_RATES]
        )
        sample_sizes = sizes.round(6).tolist()
        return [
            _ErrorRow(
                group=row.group,
                labeled_weight=weights[index],
                rates=rates[index],
                sample_sizes=sample_sizes[index],
            )
            for index, row in enumerate(self.rows)
            if row.group is not None
        ]

    def compute_totals(self) -> _Totals:
        counts: Counts = self._result.counts.sum(axis=0)
        return _Totals(
            weight=float(compute_group_weights(counts)),
            selected=float(get_weights(counts)[:, POSITIVE].sum()),
            selection_rate=compute_rate("selection_rate", counts).item(),
            error_rates=[compute_rate(name, counts).item() for name in _ERROR_RATES],
        )

    def compute_unknown_weight(self) -> float | None:
        """Return the weight of the rows whose group is unknown, or None if there are none."""
        if not (is_unknown := self._columns["verdict"] == verdicts.UNKNOWN).any():
            return None
        return float(compute_group_weights(self._result.counts[is_unknown]).sum())

    def compute_chart_axes(self) -> _ChartAxes:
        assert self.reference is not None
        is_compared = self._columns["verdict"] != verdicts.UNKNOWN
        max_rate = self._columns["selection_rate"][is_compared].max()
        max_ratio = self._columns["impact_ratio"][is_compared].max()
        # Each axis extends at least 5% beyond the maximum, to a round number.
        step = 10 ** math.floor(math.log10(max_rate)) / 2
        return _ChartAxes(
            threshold_rate=self._criteria.threshold * self.reference.selection_rate,
            max_rate=min(step * math.ceil(max_rate * 1.05 / step), 1),
            max_ratio=max(1.25, np.ceil(4.2 * max_ratio) / 4),
        )

    def find_groups_below_by_interval_only(self) -> list[Category]:
        """Return the groups that are not flagged, although their interval is below."""
        return self._select_groups(self._is_interval_below & ~self._is_flagged)

    def find_groups_below_by_bound_only(self) -> list[Category]:
        """Return the groups that are flagged, although their interval reaches the threshold."""
        return self._select_groups(self._is_flagged & ~self._is_interval_below)

    @property
    def _is_flagged(self) -> Mask:
        return self._columns["verdict"] == verdicts.BELOW

    @property
    def _is_interval_below(self) -> Mask:
        return self._columns["impact_ratio_high"] < self._criteria.threshold

    def _select_groups(self, mask: Mask) -> list[Category]:
        return [self._result.groups[index] for index in np.flatnonzero(mask)]


def render_report(state: AuditState, criteria: AdverseImpactCriteria, title: str) -> str:
    """Return the page in ASCII."""
    models = state.accumulator.models if len(state.accumulator.models) == 1 else state.model_names
    sections = [
        [_Section(result, criteria) for result in results]
        for results in assess_attributes(state, criteria, "to_html")
    ]
    page = _load_template().render(
        title=title,
        pos_label=state.resolve_pos_label(),
        criteria=criteria,
        sections_by_model=list(zip(models, sections, strict=True)),
        has_predictions=state.has_predictions,
        has_error_rates=state.has_both_inputs,
        weight_type=state.resolve_weight_type(),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "name": _format_name,
        "weight": _format_weight,
        "percent": _format_percent,
        "ratio": _format_ratio,
        "position": _format_position,
    }
    environment.tests["nan"] = math.isnan
    resources = files(__package__)
    source = resources.joinpath("report.html.jinja").read_text("utf-8")
    stylesheet = Markup(resources.joinpath("report.css").read_text("utf-8"))
    # The indentation would otherwise be repeated in every row of every table.
    source = "".join(line.lstrip(" ") for line in source.splitlines(keepends=True))
    return environment.from_string(source, {"stylesheet": stylesheet, "verdicts": verdicts})


def _format_name(value: object) -> Markup:
    """Escape a caller's name, and isolate its text direction from the surrounding text."""
    if isinstance(value, tuple):
        return Markup(", ".join(map(_format_name, value)))
    return Markup(f"<bdi>{escape(str(value))}</bdi>")


def _format_weight(weight: float) -> str:
    if math.isnan(weight):
        return _UNDEFINED
    if weight.is_integer():
        return f"{weight:,.0f}"
    return f"{weight:,.1f}" if weight >= 1 else f"{weight:.2g}"


def _format_percent(fraction: float) -> str:
    if math.isnan(fraction):
        return _UNDEFINED
    return f"{100 * fraction:.2g}%" if 0 < fraction < 0.001 else f"{fraction:,.1%}"


def _format_ratio(ratio: float, threshold: float) -> str:
    """Round to one decimal, or to as many as keep `ratio` on its side of `threshold`."""
    if math.isinf(ratio):
        return "no limit"
    if not ratio >= 0.001:
        return _format_percent(ratio)
    limit = 100 * threshold * ROUNDING_FACTOR
    decimals = 1
    while decimals < 12 and (round(100 * ratio, decimals) < limit) != (100 * ratio < limit):
        decimals += 1
    return f"{100 * ratio:,.{decimals}f}%"


def _format_position(fraction: float) -> str:
    """Return the SVG coordinate of a fraction of an axis, clipped at the end of the axis."""
    return f"{100 * min(fraction, 1):.2f}%"
