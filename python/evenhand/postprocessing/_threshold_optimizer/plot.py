"""The plot of each group's trade-off curve and its chosen point."""

from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._plotting import (
    VERBATIM_TEXT_STYLE,
    Axes,
    add_legend,
    format_caption,
    get_color,
    get_or_create_axes,
    get_style_variant,
)
from evenhand._statistics.confusion import RATE_TITLES, compute_rate
from evenhand._typing import Counts, FloatArray
from evenhand.postprocessing._threshold_optimizer.rule import GroupThresholdRule

_MAX_LEGEND_ENTRY_COUNT = 28


def plot_group_curves(pipeline: ScorePipeline, rule: GroupThresholdRule, ax: Axes | None) -> Axes:
    groups = pipeline.groups
    problem = rule.problem
    x_rate, *other_rates = problem.comparison.rates
    if other_rates:
        # For equalized odds, the y-axis shows the second rate and not the objective.
        problem = problem._replace(objective=tuple(other_rates))

    def compute_coordinates(counts: Counts) -> tuple[FloatArray, FloatArray]:
        return compute_rate(x_rate, counts), problem.compute_objective(counts)

    ax = get_or_create_axes(ax, 8.5, max(5, 0.3 * min(len(groups), _MAX_LEGEND_ENTRY_COUNT)))
    lines = []
    for index, curve in enumerate(rule.curves):
        color = get_color(index)
        line_style = get_style_variant(index, ["-", "--", ":", "-."])
        lines += ax.plot(*compute_coordinates(curve), color=color, linestyle=line_style)
        if rule.is_applied:
            x, y = compute_coordinates(rule.counts[index])
            ax.plot(x, y, get_style_variant(index, "os^D"), color=color, mec="black", zorder=3)
    ax.set(xlabel=RATE_TITLES[x_rate].capitalize(), ylabel=problem.objective_title.capitalize())
    pos_label = format_caption(pipeline.model.classes.pos_label)
    ax.set_title(
        f"Trade-offs and chosen rules. Favourable outcome: {pos_label}", **VERBATIM_TEXT_STYLE
    )
    if len(groups) <= _MAX_LEGEND_ENTRY_COUNT:
        legend_options = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        add_legend(ax, lines, [format_caption(group) for group in groups], legend_options)
    return ax
