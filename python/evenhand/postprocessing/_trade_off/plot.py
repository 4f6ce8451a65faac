"""The plot of a trade-off curve."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand._constraints.problem import Problem
from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Artist,
    Axes,
    Style,
    add_legend,
    format_caption,
    get_color,
    get_or_create_axes,
)
from evenhand._statistics.confusion import RATE_TITLES
from evenhand._typing import Category

#: The minimum distance between two annotated points, as a fraction of the axes.
_MIN_ANNOTATION_DISTANCE = 0.11


class CurvePoints(NamedTuple):
    table: pd.DataFrame
    unmitigated: pd.Series


def plot_trade_off_curve(
    problem: Problem,
    validation_points: CurvePoints,
    test_points: CurvePoints | None,
    pos_label: Category,
    ax: Axes | None,
) -> Axes:
    ax = get_or_create_axes(ax, 8, 5)
    order = np.argsort(validation_points.table["tol"].to_numpy(), kind="stable")
    curves = {"Validation set": validation_points}
    if test_points:
        curves["Test set"] = test_points
    tables = [points.table.iloc[order] for points in curves.values()]
    baseline_objectives = [points.unmitigated["objective"] for points in curves.values()]
    if _is_first_point_outlier(tables, baseline_objectives):
        outlier = tables[0].iloc[0]
        tables = [table[1:] for table in tables]
        note = f"Not shown: tol={outlier['tol']:.2g}, at {outlier['objective']:.3g}"
        ax.text(0.02, 0.02, note, transform=ax.transAxes, size=8)
    entries: dict[str, Artist] = {}
    for index, (name, points) in enumerate(curves.items()):
        style: Style = {"color": get_color(index), "mfc": "white" if index else get_color(index)}
        (entries[name],) = ax.plot("gap", "objective", "o-", data=tables[index], ms=5, **style)
        x, y = points.unmitigated[["gap", "objective"]]
        (entries[f"Unmitigated, {name.lower()}"],) = ax.plot(x, y, "*", ms=15, zorder=3, **style)
    if test_points:
        gaps = [table["gap"] for table in tables]
        objectives = [table["objective"] for table in tables]
        ax.plot(gaps, objectives, color="0.75", linewidth=0.7, zorder=1)
    if len(infeasible := tables[0].query("status == 'infeasible'")):
        (entries["Infeasible"],) = ax.plot(
            "gap", "objective", "kx", data=infeasible, ms=8, zorder=4
        )
    ax.margins(0.07, 0.12)
    _annotate_tolerances(ax, tables[0], is_increasing=bool(problem.objective))

    rates = " or ".join(RATE_TITLES[name] for name in problem.comparison.rates)
    gap = (
        f"1 - lowest / highest {rates}"
        if problem.comparison.is_ratio
        else f"Largest gap in {rates}"
    )
    ax.set(xlabel=gap, ylabel=problem.objective_title.capitalize())
    ax.set_title(
        f"Points are labelled with their tol. Favourable outcome: {format_caption(pos_label)}",
        **VERBATIM_TEXT_STYLE,
    )
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    add_legend(ax, list(entries.values()), list(entries), {"loc": "best"})
    return ax


def _is_first_point_outlier(tables: list[pd.DataFrame], baseline_objectives: list[float]) -> bool:
    """At exact parity the rule can be constant, and its point would compress all the others."""
    others = np.concatenate([baseline_objectives, *(table["objective"][1:] for table in tables)])
    distance = abs(tables[0]["objective"].iloc[0] - np.nanmean(others))
    return len(tables[0]) > 2 and 0 < 2 * (np.nanmax(others) - np.nanmin(others)) < distance


def _annotate_tolerances(ax: Axes, table: pd.DataFrame, is_increasing: bool) -> None:
    table = table.dropna(subset=["gap", "objective"])
    ax.autoscale_view()
    coordinates = ax.transLimits.transform(table[["gap", "objective"]].to_numpy())
    annotated_rows: list[int] = []
    box = {"color": "white", "alpha": 0.7, "pad": 0}
    style: Style = {"textcoords": "offset points", "size": 9, "color": get_color(0), "bbox": box}
    for row, (tol, gap, objective) in enumerate(table[["tol", "gap", "objective"]].to_numpy()):
        distances = np.hypot(*(coordinates[annotated_rows] - coordinates[row]).T)
        if np.all(distances > _MIN_ANNOTATION_DISTANCE):
            annotated_rows.append(row)
            ax.annotate(f"{tol:.2g}", (gap, objective), (5, -11 if is_increasing else 5), **style)
