"""The warning classes. Each is a `UserWarning`, and can be filtered by class.

Errors are the built-in `ValueError` and `TypeError`, and scikit-learn's `NotFittedError`.
"""

from sklearn import exceptions as _sklearn_exceptions

__all__ = [
    "AlreadyFairWarning",
    "ConstantPredictionWarning",
    "ConvergenceWarning",
    "EmptySubgroupWarning",
    "EvenhandWarning",
    "IgnoredParameterWarning",
    "InfeasibleConstraintWarning",
    "MissingValueWarning",
    "PooledGroupsWarning",
    "UndefinedMetricWarning",
    "UnknownCategoryWarning",
]


class EvenhandWarning(UserWarning):
    """The base class of every warning that evenhand emits.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import EvenhandWarning
    >>> from evenhand.metrics import true_positive_rate
    >>> with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
    ...     print(true_positive_rate([0, 0], [0, 1]))
    nan
    """


class AlreadyFairWarning(EvenhandWarning):
    """The model already meets the constraint, so `FairnessThresholder` changes no decision.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import AlreadyFairWarning
    >>> from evenhand.postprocessing import FairnessThresholder
    >>> scores, y, groups = [0.9, 0.1, 0.8, 0.2], [1, 0, 1, 0], list("aabb")
    >>> with warnings.catch_warnings(action="ignore", category=AlreadyFairWarning):
    ...     FairnessThresholder().fit(scores, y, sensitive_features=groups).status_
    'already_fair'
    """


class ConstantPredictionWarning(EvenhandWarning):
    """The fitted estimator predicts one class for all, or nearly all, samples.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import ConstantPredictionWarning
    >>> from evenhand.postprocessing import ThresholdOptimizer
    >>> scores, y, groups = [0.5, 0.5, 0.5, 0.5], [1, 0, 0, 0], list("aabb")
    >>> with warnings.catch_warnings(action="ignore", category=ConstantPredictionWarning):
    ...     optimizer = ThresholdOptimizer().fit(scores, y, sensitive_features=groups)
    >>> optimizer.rules_["selection_rate"].tolist()
    [0.0, 0.0]
    """


class ConvergenceWarning(EvenhandWarning, _sklearn_exceptions.ConvergenceWarning):
    """An optimizer reached ``max_iter`` or stalled. A subclass of scikit-learn's warning.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import ConvergenceWarning
    >>> from evenhand.preprocessing import PrototypeRepresentationLearner
    >>> learner = PrototypeRepresentationLearner(fairness_weight=0, max_iter=1, random_state=0)
    >>> with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
    ...     learner.fit([[-1.0], [0.0], [2.0]]).n_iter_
    1
    """


class EmptySubgroupWarning(EvenhandWarning):
    """A group has no sample of some class, so no weights make group and label independent.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import EmptySubgroupWarning
    >>> from evenhand.preprocessing import fairness_weights
    >>> with warnings.catch_warnings(action="ignore", category=EmptySubgroupWarning):
    ...     fairness_weights([1, 0, 1, 1], sensitive_features=list("aabb"))
    array([1.5 , 0.5 , 0.75, 0.75])
    """


class IgnoredParameterWarning(EvenhandWarning):
    """A parameter has no effect with the given data or the other parameters.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import IgnoredParameterWarning
    >>> from evenhand.preprocessing import PrototypeRepresentationLearner
    >>> learner = PrototypeRepresentationLearner(fairness_weight=5, random_state=0)
    >>> with warnings.catch_warnings(action="ignore", category=IgnoredParameterWarning):
    ...     learner.fit([[-1.0], [0.0], [2.0]]).loss_terms_["fairness"]  # There are no groups.
    0.0
    """


class InfeasibleConstraintWarning(EvenhandWarning):
    """No rule meets the constraint, the budget or the confidence level.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import InfeasibleConstraintWarning
    >>> from evenhand.postprocessing import ThresholdOptimizer
    >>> scores, y, groups = [0.9, 0.1, 0.8, 0.2], [1, 0, 1, 0], list("aabb")
    >>> optimizer = ThresholdOptimizer(tol=0.01, confidence=0.95)
    >>> with warnings.catch_warnings(action="ignore", category=InfeasibleConstraintWarning):
    ...     optimizer.fit(scores, y, sensitive_features=groups).status_
    'infeasible'
    """


class MissingValueWarning(EvenhandWarning):
    """Some rows have a missing group or label. The message gives their count and treatment.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import MissingValueWarning
    >>> from evenhand.metrics import demographic_parity_difference
    >>> with warnings.catch_warnings(action="ignore", category=MissingValueWarning):
    ...     print(demographic_parity_difference(None, [1, 1, 0], sensitive_features=[0, 1, None]))
    0.0
    """


class PooledGroupsWarning(EvenhandWarning):
    """A group that `FairnessThresholder` pools with others is out of range by itself.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import PooledGroupsWarning
    >>> from evenhand.postprocessing import FairnessThresholder
    >>> scores, y, groups = [0.9, 0.1, 0.8, 0.2], [1, 0, 1, 0], list("aabc")
    >>> with warnings.catch_warnings(action="ignore", category=PooledGroupsWarning):
    ...     FairnessThresholder().fit(scores, y, sensitive_features=groups).status_
    'pooled_only'
    """


class UndefinedMetricWarning(EvenhandWarning, _sklearn_exceptions.UndefinedMetricWarning):
    """A rate is 0/0, or there is only one group. A subclass of scikit-learn's warning.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import UndefinedMetricWarning
    >>> from evenhand.metrics import true_positive_rate
    >>> with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
    ...     print(true_positive_rate([0, 0], [0, 1]))
    nan
    """


class UnknownCategoryWarning(EvenhandWarning):
    """Some rows have a group or a category that ``fit`` did not see.

    Examples
    --------
    >>> import warnings
    >>> from evenhand.exceptions import UnknownCategoryWarning
    >>> from evenhand.postprocessing import ThresholdOptimizer
    >>> scores, y, groups = [0.9, 0.1, 0.8, 0.2], [1, 0, 1, 0], list("aabb")
    >>> optimizer = ThresholdOptimizer(handle_unknown="ignore")
    >>> optimizer = optimizer.fit(scores, y, sensitive_features=groups)
    >>> with warnings.catch_warnings(action="ignore", category=UnknownCategoryWarning):
    ...     optimizer.predict([0.7], sensitive_features=["c"])
    array([1])
    """
