"""The function form of `ThresholdOptimizer.plot`, which fairlearn has."""

from evenhand._base import set_public_module
from evenhand._plotting import Axes, show_figures
from evenhand.postprocessing._threshold_optimizer.estimator import ThresholdOptimizer


@set_public_module("evenhand.postprocessing")
def plot_threshold_optimizer(
    threshold_optimizer: ThresholdOptimizer, ax: Axes | None = None, show_plot: bool = True
) -> Axes:
    """Draw each group's trade-off curve and its chosen point, as `ThresholdOptimizer.plot` does.

    Parameters
    ----------
    threshold_optimizer : ThresholdOptimizer
        It must be fitted.
    ax : matplotlib.axes.Axes, optional
    show_plot : bool, default=True
        Call ``pyplot.show()`` afterwards.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from evenhand.postprocessing import ThresholdOptimizer, plot_threshold_optimizer
    >>> scores, y = [0.1, 0.9, 0.3, 0.6], [0, 1, 0, 1]
    >>> optimizer = ThresholdOptimizer().fit(scores, y, sensitive_features=list("aabb"))
    >>> ax = plot_threshold_optimizer(optimizer, show_plot=False)
    """
    if not isinstance(threshold_optimizer, ThresholdOptimizer):
        raise ValueError(
            "threshold_optimizer must be a ThresholdOptimizer; got "
            f"{type(threshold_optimizer).__name__}."
        )
    ax = threshold_optimizer.plot(ax)
    if show_plot:
        show_figures()
    return ax
