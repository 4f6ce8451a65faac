"""The functions that MetricFrame computes for all subgroups at once, and with which arguments."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import NamedTuple

from sklearn import metrics as sk

from evenhand._data.category_values import check_category_parameter, normalize_category
from evenhand._typing import Category, TableLike
from evenhand.metrics._functions.overall import RATE_FUNCTIONS, count, mean_prediction
from evenhand.metrics._labels import resolve_selected_label
from evenhand.metrics._metric_frame import from_counts
from evenhand.metrics._metric_frame.from_counts import AveragedScore, TverskyCosts
from evenhand.metrics._metric_frame.from_losses import (
    Loss,
    ProbabilityLoss,
    compute_mean_loss,
    compute_r2,
    compute_root_mean_loss,
)
from evenhand.metrics._metric_frame.summaries import (
    ConfusionSummarizer,
    SizeSummarizer,
    SlotValues,
    Summarizer,
    SummaryEntries,
)

type MetricFunction = Callable[..., object]
#: Computes a metric from entries and the number of subgroups.
type SummaryFormula = Callable[[SummaryEntries, int], SlotValues]


class SummaryPath(NamedTuple):
    """A metric that is computed from sums over the rows."""

    summarizer: Summarizer
    #: None if the metric function is called, with each subgroup's counts as weighted rows.
    formula: SummaryFormula | None
    supports_entries: Callable[[SummaryEntries], bool] = lambda _: True
    needs_labels: bool = True
    #: Whether it is one of scikit-learn's metrics that compare labels with decisions.
    compares_classes: bool = False
    #: Raises if pos_label is invalid for the predicted labels and the caller's y_true.
    check_pos_label: Callable[[list[Category], TableLike], object] | None = None

    def select_usable_entries(self, entries: SummaryEntries) -> SummaryEntries:
        return entries.drop_unlabeled() if self.needs_labels and entries.labels else entries


class RankingPath(NamedTuple):
    """A metric that is computed from one sort of the scores."""

    #: A key in the result of `core.compute_ranking_areas`.
    area_name: str
    #: None for the greater of two labels.
    pos_label: Category = None


type FastPath = SummaryPath | RankingPath


def find_fast_path(function: MetricFunction, options: dict[str, object]) -> FastPath | None:
    """Return the fast path of `function` with the keyword arguments `options`, if it has one."""
    if function in RATE_FUNCTIONS:
        factory: Callable[..., FastPath] | None = partial(_make_rate_path, RATE_FUNCTIONS[function])
    else:
        factory = _FACTORIES.get(function)
    try:
        return factory(**options) if factory else None
    except TypeError:  # The factory does not support an option.
        return _make_confusion_path(None) if function in _CONFUSION_FACTORIES else None


def _check_supported(is_supported: object) -> None:
    """Raise TypeError for an unsupported value, as Python does for an unsupported keyword."""
    if not is_supported:
        raise TypeError("The fast path does not support this value.")


def _make_confusion_path(formula: SummaryFormula | None) -> SummaryPath:
    return SummaryPath(summarizer=ConfusionSummarizer(), formula=formula, compares_classes=True)


def _make_averaged_path(
    score: str | TverskyCosts,
    /,
    average: object = "binary",
    pos_label: Category = 1,
    zero_division: object = "warn",
) -> SummaryPath:
    _check_supported(
        average == "binary" or (average in ("micro", "macro", "weighted") and pos_label == 1)
    )
    _check_supported(zero_division in ("warn", 0, 1) or zero_division != zero_division)
    warns = zero_division == "warn"
    averaged = AveragedScore(
        score=score,
        average=str(average),
        pos_label=pos_label,
        zero_division=0.0 if warns else float(zero_division),  # type: ignore[arg-type]
        warns=warns,
    )
    path = _make_confusion_path(averaged.compute_values)
    return path._replace(supports_entries=averaged.supports_entries)


def _make_f_score_path(beta: float, **options: Category) -> SummaryPath:
    _check_supported(isinstance(beta, Real) and 0 < beta < 1e100)
    costs = TverskyCosts(false_negative=beta**2 / (1 + beta**2), false_positive=1 / (1 + beta**2))
    return _make_averaged_path(costs, **options)


def _make_jaccard_path(**options: Category) -> SummaryPath:
    _check_supported(options.get("zero_division", 0) in ("warn", 0, 1))
    return _make_averaged_path(TverskyCosts(false_negative=1, false_positive=1), **options)


def _make_balanced_accuracy_path(adjusted: bool = False) -> SummaryPath:
    _check_supported(isinstance(adjusted, bool))
    return _make_confusion_path(partial(from_counts.compute_balanced_accuracy, adjusted))


def _make_rate_path(rate_name: str, /, pos_label: object = None) -> SummaryPath:
    label = normalize_category(check_category_parameter(pos_label, "pos_label"))
    formula = partial(from_counts.compute_binary_rate, rate_name, 1 if pos_label is None else label)
    if rate_name == "selection_rate":
        return SummaryPath(
            summarizer=ConfusionSummarizer(reads_labels=False),
            formula=formula,
            needs_labels=False,
            check_pos_label=partial(resolve_selected_label, pos_label),
        )
    return SummaryPath(
        summarizer=ConfusionSummarizer(),
        formula=formula,
        supports_entries=partial(from_counts.check_pos_label, pos_label),
    )


def _make_loss_path(loss_name: str, formula: SummaryFormula = compute_mean_loss) -> SummaryPath:
    return SummaryPath(summarizer=Loss(name=loss_name), formula=formula)


def _make_pinball_path(alpha: float = 0.5) -> SummaryPath:
    _check_supported(isinstance(alpha, Real) and 0 <= alpha <= 1)
    return SummaryPath(summarizer=Loss(name="pinball", parameter=alpha), formula=compute_mean_loss)


def _make_r2_path(force_finite: bool = True) -> SummaryPath:
    _check_supported(isinstance(force_finite, bool))
    return _make_loss_path("squared", partial(compute_r2, force_finite))


def _make_probability_path(
    loss_name: str, labels: list[Category] | None, pos_label: Category = None
) -> SummaryPath:
    if labels is not None:
        _check_supported(len(labels) > 1 and labels == sorted(set(labels)))  # type: ignore[type-var]
    loss = ProbabilityLoss(
        name=loss_name, classes=None if labels is None else tuple(labels), pos_label=pos_label
    )
    return SummaryPath(
        summarizer=loss, formula=compute_mean_loss, supports_entries=loss.supports_entries
    )


def _make_average_precision_path(pos_label: Category = 1) -> RankingPath:
    _check_supported(pos_label is not None)
    return RankingPath(area_name="average_precision", pos_label=pos_label)


#: Each factory's parameters are the keywords of the function that its fast path supports.
_CONFUSION_FACTORIES: dict[MetricFunction, Callable[..., FastPath]] = {
    sk.accuracy_score: lambda: _make_confusion_path(from_counts.compute_accuracy),
    sk.balanced_accuracy_score: _make_balanced_accuracy_path,
    sk.cohen_kappa_score: lambda: _make_confusion_path(from_counts.compute_cohen_kappa),
    sk.confusion_matrix: lambda: _make_confusion_path(None),
    sk.f1_score: partial(_make_f_score_path, 1),
    sk.fbeta_score: _make_f_score_path,
    sk.hamming_loss: lambda: _make_confusion_path(from_counts.compute_error_rate),
    sk.jaccard_score: _make_jaccard_path,
    sk.matthews_corrcoef: lambda: _make_confusion_path(from_counts.compute_matthews_correlation),
    sk.precision_score: partial(_make_averaged_path, "ppv"),
    sk.recall_score: partial(_make_averaged_path, "tpr"),
    sk.zero_one_loss: lambda: _make_confusion_path(from_counts.compute_error_rate),
}
_FACTORIES: dict[MetricFunction, Callable[..., FastPath]] = {
    **_CONFUSION_FACTORIES,
    count: lambda: SummaryPath(
        summarizer=SizeSummarizer(), formula=from_counts.count_rows, needs_labels=False
    ),
    mean_prediction: lambda: SummaryPath(
        summarizer=Loss(name="prediction"), formula=compute_mean_loss, needs_labels=False
    ),
    sk.average_precision_score: _make_average_precision_path,
    sk.brier_score_loss: lambda labels=None, pos_label=None: _make_probability_path(
        "brier", labels, pos_label
    ),
    sk.log_loss: lambda labels=None: _make_probability_path("log", labels),
    sk.mean_absolute_error: lambda: _make_loss_path("absolute"),
    sk.mean_absolute_percentage_error: lambda: _make_loss_path("relative"),
    sk.mean_pinball_loss: _make_pinball_path,
    sk.mean_squared_error: lambda: _make_loss_path("squared"),
    sk.mean_squared_log_error: lambda: _make_loss_path("squared_log"),
    sk.r2_score: _make_r2_path,
    sk.roc_auc_score: lambda: RankingPath(area_name="roc_auc"),
    sk.root_mean_squared_error: lambda: _make_loss_path("squared", compute_root_mean_loss),
    sk.root_mean_squared_log_error: lambda: _make_loss_path("squared_log", compute_root_mean_loss),
}
