"""Transformers that take information about sensitive features out of the other features."""

from evenhand.preprocessing._correlation.estimator import CorrelationRemover
from evenhand.preprocessing._correlation.plot import plot_correlations
from evenhand.preprocessing._prototypes.estimator import PrototypeRepresentationLearner
from evenhand.preprocessing._repair.marginal.estimator import DisparateImpactRemover
from evenhand.preprocessing._repair.sequential.estimator import DependenceRemover
from evenhand.preprocessing._reweighing import fairness_weights

__all__ = [
    "CorrelationRemover",
    "DependenceRemover",
    "DisparateImpactRemover",
    "PrototypeRepresentationLearner",
    "fairness_weights",
    "plot_correlations",
]
