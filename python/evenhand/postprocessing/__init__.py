"""Classifiers that adjust another model's decisions, by group."""

from evenhand.postprocessing._group_blind.estimator import GroupBlindOptimizer
from evenhand.postprocessing._reject_option.estimator import FairnessThresholder
from evenhand.postprocessing._threshold_optimizer.estimator import ThresholdOptimizer
from evenhand.postprocessing._threshold_optimizer.fairlearn_plot import plot_threshold_optimizer
from evenhand.postprocessing._trade_off.curve import TradeOffCurve as TradeOffCurve
from evenhand.postprocessing._trade_off.curve import trade_off_curve

__all__ = [
    "FairnessThresholder",
    "GroupBlindOptimizer",
    "ThresholdOptimizer",
    "plot_threshold_optimizer",
    "trade_off_curve",
]
