"""Group fairness metrics: a full audit, any metric by group, single numbers, and scorers."""

from sklearn import metrics as _sklearn

from evenhand.metrics._confusion.fairness_metrics import FairnessMetrics
from evenhand.metrics._functions.gaps import make_gap_function as _make_gap
from evenhand.metrics._functions.gaps import make_odds_function as _make_odds
from evenhand.metrics._functions.overall import count, mean_prediction
from evenhand.metrics._functions.overall import make_rate_function as _make_rate
from evenhand.metrics._metric_frame.derived import DerivedMetric as DerivedMetric
from evenhand.metrics._metric_frame.derived import make_derived_function as _make_derived
from evenhand.metrics._metric_frame.derived import make_derived_metric
from evenhand.metrics._metric_frame.frame import MetricFrame
from evenhand.metrics._plots.metric_frame import plot_metric_frame
from evenhand.metrics._plots.model_comparison import plot_model_comparison
from evenhand.metrics._plots.roc_curve import plot_roc_curve_by_group
from evenhand.metrics._scorer import FairnessScorer as FairnessScorer
from evenhand.metrics._scorer import make_fairness_scorer

# The last argument is the result that the example in the function's docstring shows.
demographic_parity_difference = _make_gap("demographic_parity", "difference", "selection_rate", 0.5)
demographic_parity_ratio = _make_gap("demographic_parity", "ratio", "selection_rate", 0.333)
selection_rate_difference = _make_gap("selection_rate", "difference", "selection_rate", 0.5)
selection_rate_ratio = _make_gap("selection_rate", "ratio", "selection_rate", 0.333)
equal_opportunity_difference = _make_gap("equal_opportunity", "difference", "tpr", 0.5)
equal_opportunity_ratio = _make_gap("equal_opportunity", "ratio", "tpr", 0.5)
accuracy_score_difference = _make_gap("accuracy_score", "difference", "accuracy", 0.0)
accuracy_score_ratio = _make_gap("accuracy_score", "ratio", "accuracy", 1.0)
true_positive_rate_difference = _make_gap("true_positive_rate", "difference", "tpr", 0.5)
true_positive_rate_ratio = _make_gap("true_positive_rate", "ratio", "tpr", 0.5)
true_negative_rate_difference = _make_gap("true_negative_rate", "difference", "tnr", 0.5)
true_negative_rate_ratio = _make_gap("true_negative_rate", "ratio", "tnr", 0.5)
false_positive_rate_difference = _make_gap("false_positive_rate", "difference", "fpr", 0.5)
false_positive_rate_ratio = _make_gap("false_positive_rate", "ratio", "fpr", 0.0)
false_negative_rate_difference = _make_gap("false_negative_rate", "difference", "fnr", 0.5)
false_negative_rate_ratio = _make_gap("false_negative_rate", "ratio", "fnr", 0.0)
equalized_odds_difference = _make_odds("difference", 0.5)
equalized_odds_ratio = _make_odds("ratio", 0.0)

accuracy_score_group_min = _make_derived(_sklearn.accuracy_score, "group_min", 0.75)
balanced_accuracy_score_group_min = _make_derived(
    _sklearn.balanced_accuracy_score, "group_min", 0.75
)
f1_score_group_min = _make_derived(_sklearn.f1_score, "group_min", 0.667)
log_loss_group_max = _make_derived(_sklearn.log_loss, "group_max", 9.011)
mean_absolute_error_group_max = _make_derived(_sklearn.mean_absolute_error, "group_max", 0.25)
mean_squared_error_group_max = _make_derived(_sklearn.mean_squared_error, "group_max", 0.25)
precision_score_group_min = _make_derived(_sklearn.precision_score, "group_min", 1.0)
r2_score_group_min = _make_derived(_sklearn.r2_score, "group_min", 0.0)
recall_score_group_min = _make_derived(_sklearn.recall_score, "group_min", 0.5)
roc_auc_score_group_min = _make_derived(_sklearn.roc_auc_score, "group_min", 0.75)
zero_one_loss_difference = _make_derived(_sklearn.zero_one_loss, "difference", 0.25)
zero_one_loss_ratio = _make_derived(_sklearn.zero_one_loss, "ratio", 0.0)
zero_one_loss_group_max = _make_derived(_sklearn.zero_one_loss, "group_max", 0.25)

selection_rate = _make_rate("selection_rate", 0.5)
true_positive_rate = _make_rate("tpr", 0.75)
true_negative_rate = _make_rate("tnr", 0.75)
false_positive_rate = _make_rate("fpr", 0.25)
false_negative_rate = _make_rate("fnr", 0.25)

__all__ = [
    "FairnessMetrics",
    "MetricFrame",
    "accuracy_score_difference",
    "accuracy_score_group_min",
    "accuracy_score_ratio",
    "balanced_accuracy_score_group_min",
    "count",
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "equal_opportunity_difference",
    "equal_opportunity_ratio",
    "equalized_odds_difference",
    "equalized_odds_ratio",
    "f1_score_group_min",
    "false_negative_rate",
    "false_negative_rate_difference",
    "false_negative_rate_ratio",
    "false_positive_rate",
    "false_positive_rate_difference",
    "false_positive_rate_ratio",
    "log_loss_group_max",
    "make_derived_metric",
    "make_fairness_scorer",
    "mean_absolute_error_group_max",
    "mean_prediction",
    "mean_squared_error_group_max",
    "plot_metric_frame",
    "plot_model_comparison",
    "plot_roc_curve_by_group",
    "precision_score_group_min",
    "r2_score_group_min",
    "recall_score_group_min",
    "roc_auc_score_group_min",
    "selection_rate",
    "selection_rate_difference",
    "selection_rate_ratio",
    "true_negative_rate",
    "true_negative_rate_difference",
    "true_negative_rate_ratio",
    "true_positive_rate",
    "true_positive_rate_difference",
    "true_positive_rate_ratio",
    "zero_one_loss_difference",
    "zero_one_loss_group_max",
    "zero_one_loss_ratio",
]
