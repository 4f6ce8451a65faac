"""The wrapped model (an estimator, a function or None), and how its output becomes scores."""

import math
from itertools import repeat
from typing import Annotated, Literal, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.columns import NamedColumns
from evenhand._data.numeric import read_floats
from evenhand._data.rows import check_aligned_rows, count_rows
from evenhand._data.targets import BinaryClasses
from evenhand._meta_estimator.boosters import get_booster_library, get_method, has_method
from evenhand._meta_estimator.fingerprint import Fingerprint
from evenhand._meta_estimator.introspection import get_model_classes, is_estimator, is_regressor
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, FloatArray, Mask, TableLike

#: What a model's output contains. These strings are stored.
type ResponseFormat = Literal[
    "favourable",  # One column: the score of pos_label.
    "second",  # One column: the score of classes_[1].
    "probabilities",  # Two columns: the probability of each class.
    "values",  # Two columns: a real value for each class. The score is their difference.
    "labels",  # The predicted labels.
]

#: The formats that each method can return. The methods are in order of preference.
_FORMATS_BY_METHOD: dict[str | None, tuple[ResponseFormat, ...]] = {
    "predict_proba": ("second", "probabilities"),
    "decision_function": ("second", "probabilities", "values"),
    "predict": ("second", "probabilities", "values", "labels"),
    None: ("favourable", "probabilities", "values"),
}
#: Neural networks may compute probabilities in 16 bits.
_PROBABILITY_SUM_TOLERANCE = 0.01


class Boundary(NamedTuple):
    """The decision threshold of the unmitigated model. The Rust bindings read these fields."""

    #: Whether scores are probabilities, as opposed to any real numbers.
    is_probability: Annotated[bool, SavedKey("probability")]
    cutoff: float
    #: Whether a score that equals `cutoff` is classified as pos_label.
    tie_is_positive: bool

    def check_invariants(self) -> None:
        require(not math.isnan(self.cutoff), "cutoff must not be NaN")
        if self.is_probability:
            require(0 <= self.cutoff <= 1, f"cutoff must be in [0, 1]; got {self.cutoff}")

    def classify_scores(self, scores: FloatArray) -> Mask:
        return scores >= self.cutoff if self.tie_is_positive else scores > self.cutoff


class ResponseRequest(NamedTuple):
    """The scores that a post-processor requests from a model."""

    #: A method's name, or "auto".
    method: str
    #: None for the default of the scores' scale.
    cutoff: float | None = None
    #: Whether a score's distance from the boundary matters, and not only the scores' order.
    uses_boundary_distance: bool = False


class ScoringModel(NamedTuple):
    """A fitted model, with everything that is needed to convert its output to scores."""

    #: An estimator, a function, or None if X holds the scores. Loading accepts any object.
    estimator: object
    #: Whether the post-processor fitted it.
    is_fitted_internally: Annotated[bool, SavedKey("trained")]
    #: None for a function or for precomputed scores.
    method: str | None
    response_format: Annotated[ResponseFormat, SavedKey("reading")]
    classes: BinaryClasses
    boundary: Boundary
    #: None for precomputed scores, and for a model that was saved in format 1 or 2.
    fingerprint: Fingerprint | None

    def check_invariants(self) -> None:
        methods = list(_FORMATS_BY_METHOD)
        require(self.method in methods, f"method must be one of {methods}")
        response_format = self.response_format
        formats = _FORMATS_BY_METHOD[self.method]
        require(response_format in formats, f"reading must be one of {formats}")
        require(
            self.method or not self.is_fitted_internally,
            "method must not be None if trained is True",
        )
        if response_format in ("probabilities", "values", "labels"):
            is_probability = response_format == "probabilities"
            require(
                self.boundary.is_probability == is_probability,
                f"boundary.probability must be {is_probability} for reading {response_format!r}",
            )

    def compute_scores(self, X: TableLike) -> FloatArray:
        """Return each row's score for pos_label."""
        if self.response_format == "labels":
            return (_call_predict(self.estimator, X) == self.classes.pos_label).astype(float)
        return self.convert_response(_compute_response(self.estimator, self.method, X))

    def check_scores(self, scores: FloatArray) -> FloatArray:
        """Return `scores`.

        Raise ValueError if one is not finite, or is outside [0, 1] while they are probabilities.
        """
        core.check_scores(scores, self.boundary)
        return scores

    def try_predict_positive(self, X: TableLike) -> Mask | None:
        """Return where `predict` gives pos_label, or None if it does not return labels."""
        if not hasattr(self.estimator, "predict") or get_booster_library(self.estimator):
            return None
        predictions = _call_predict(self.estimator, X)
        if not _are_labels(predictions, self.classes, count_rows(X)):
            return None
        return predictions == self.classes.pos_label

    def predict_baseline(self, X: TableLike, scores: FloatArray) -> Mask:
        """Return the unmitigated decisions for `X`, whose scores are `scores`.

        A classifier's come from `predict`, which can use any threshold.
        """
        has_classes = get_model_classes(self.estimator) is not None
        decisions = self.try_predict_positive(X) if has_classes else None
        return self.boundary.classify_scores(scores) if decisions is None else decisions

    def convert_response(self, columns: list[FloatArray]) -> FloatArray:
        """Return the scores for pos_label, given the `columns` of the model's output."""
        response_format = self.response_format
        if response_format == "favourable" and len(columns) == 1:
            return columns[0]
        expected_count = 2 if response_format in ("probabilities", "values") else 1
        if len(columns) != expected_count:
            raise ValueError(
                f"The scores have {len(columns)} column(s); expected {expected_count}, as in fit."
            )
        positive_index = self.classes.positive_index
        if response_format == "probabilities":
            return columns[positive_index]
        if response_format == "values":
            return columns[positive_index] - columns[1 - positive_index]
        if positive_index == 1:
            return columns[0]
        # The complement of a probability, or the negation of a margin.
        return (1 if self.boundary.is_probability else 0) - columns[0]


class _ScoreScale(NamedTuple):
    is_probability: bool
    #: The default cutoff if the scores are not probabilities.
    margin_cutoff: float = 0.0


def infer_scoring_model(
    estimator: object, trained: bool, classes: BinaryClasses, request: ResponseRequest, X: TableLike
) -> tuple[ScoringModel, FloatArray]:
    """Infer the response format and the boundary from the output of `estimator` for `X`.

    Return the model, and its scores for `X`.
    """
    method = _select_method(estimator, request) if is_estimator(estimator) else None

    def create_model(response_format: ResponseFormat, boundary: Boundary) -> ScoringModel:
        return ScoringModel(
            estimator=estimator,
            is_fitted_internally=trained,
            method=method,
            response_format=response_format,
            classes=classes,
            boundary=boundary,
            fingerprint=None,
        )

    labels = _try_predict_labels(estimator, classes, X) if method == "predict" else None
    if labels is not None:
        if request.uses_boundary_distance:
            raise ValueError(
                f"The estimator, a {type(estimator).__name__}, returns only labels: it has no "
                "predict_proba or decision_function. Pass a function that returns its scores."
            )
        boundary = Boundary(is_probability=False, cutoff=0.5, tie_is_positive=False)
        return create_model("labels", boundary), (labels == classes.pos_label).astype(float)

    columns = _compute_response(estimator, method, X)
    # For a function or precomputed scores, the requested method states the scale.
    effective_method = method or request.method
    response_format: ResponseFormat = "second" if method else "favourable"
    if len(columns) == 2:
        response_format = _infer_two_column_format(columns, effective_method)
        scale = _ScoreScale(is_probability=response_format == "probabilities")
    elif effective_method == "predict":
        scale = _infer_predict_scale(estimator, classes, request, columns[0])
        if response_format == "second" and classes.positive_index == 0:  # The scores are negated.
            scale = scale._replace(margin_cutoff=-scale.margin_cutoff)
    else:
        scale = _ScoreScale(is_probability=effective_method in ("predict_proba", "auto"))
    boundary = Boundary(
        is_probability=scale.is_probability,
        cutoff=_resolve_cutoff(request.cutoff, scale),
        # An estimator predicts classes_[0] for a score that equals the cutoff.
        tie_is_positive=method is not None and classes.positive_index == 0,
    )
    model = create_model(response_format, boundary)
    return model, model.convert_response(columns)


def _select_method(estimator: object, request: ResponseRequest) -> str:
    if request.method == "auto":
        candidates = [method for method in _FORMATS_BY_METHOD if method]
    elif request.uses_boundary_distance and _has_only_predict(estimator):
        # response_method cannot be "predict", so here it states the scale of predict's output.
        candidates = [request.method, "predict"]
    else:
        candidates = [request.method]
    for method in candidates:
        if has_method(estimator, method):
            return method
    raise ValueError(
        f"The estimator, a {type(estimator).__name__}, has no {' or '.join(candidates)}."
    )


def _has_only_predict(estimator: object) -> bool:
    return not any(has_method(estimator, name) for name in ("predict_proba", "decision_function"))


def _try_predict_labels(estimator: object, classes: BinaryClasses, X: TableLike) -> Array | None:
    """Return the output of `predict` if it is labels, and None if it is scores."""
    if get_model_classes(estimator) is None:
        return None
    predictions = _call_predict(estimator, X)
    if _are_labels(predictions, classes, count_rows(X)):
        return predictions
    if predictions.dtype.kind != "f":
        raise ValueError(
            f"The estimator's predict returns neither scores nor its classes_, "
            f"{classes.labels.tolist()}; its first value is {predictions[:1].tolist()[0]!r}."
        )
    return None


def _infer_two_column_format(columns: list[FloatArray], method: str) -> ResponseFormat:
    if method == "predict_proba" or _are_class_probabilities(columns[0], columns[1]):
        return "probabilities"
    if method == "auto":
        raise ValueError(
            "The scores have two columns that do not sum to 1. Pass one column, or use their "
            "difference: set predict_method (ThresholdOptimizer) or response_method "
            "(FairnessThresholder) to 'decision_function'."
        )
    return "values"


def _infer_predict_scale(
    estimator: object, classes: BinaryClasses, request: ResponseRequest, predictions: FloatArray
) -> _ScoreScale:
    """Infer the scale of `predictions`, one column of scores from a `predict` method."""
    if is_regressor(estimator) and classes.labels.dtype.kind in "biuf":
        # A regressor's output is on the scale of the labels.
        return _ScoreScale(is_probability=False, margin_cutoff=float(classes.labels.mean()))
    # A classifier's scores are margins unless they can be probabilities.
    is_classifier = get_model_classes(estimator) is not None
    if is_classifier and np.any((predictions < 0) | (predictions > 1)):
        return _ScoreScale(is_probability=False)
    if request.method == "decision_function":
        return _ScoreScale(is_probability=False)
    return _ScoreScale(is_probability=request.uses_boundary_distance, margin_cutoff=0.5)


def _resolve_cutoff(requested_cutoff: float | None, scale: _ScoreScale) -> float:
    if requested_cutoff is None:
        return 0.5 if scale.is_probability else scale.margin_cutoff
    if scale.is_probability and not 0 <= requested_cutoff <= 1:
        raise ValueError(f"cutoff must lie in [0, 1] for probabilities; got {requested_cutoff}.")
    return requested_cutoff


def _call_predict(estimator: object, X: TableLike) -> Array:
    return np.asarray(get_method(estimator, "predict")(X)).ravel()


def _are_labels(predictions: Array, classes: BinaryClasses, row_count: int) -> bool:
    first_label, second_label = classes.labels.tolist()
    is_label = (predictions == first_label) | (predictions == second_label)
    return len(predictions) == row_count and bool(is_label.all())


def _are_class_probabilities(first: FloatArray, second: FloatArray) -> bool:
    # NaN passes, so that the core reports its row.
    has_wrong_sum = np.abs(first + second - 1) > _PROBABILITY_SUM_TOLERANCE
    return not np.any(has_wrong_sum | (first < 0) | (second < 0))


def _compute_response(estimator: object, method: str | None, X: TableLike) -> list[FloatArray]:
    """Return the one or two columns of the model's output. Without a model, `X` is that output."""
    score_function = estimator if method is None else get_method(estimator, method)
    try:
        if score_function is None:
            output = X
        elif callable(score_function):
            output = score_function(X)
        else:
            raise TypeError(f"{method or 'estimator'} must be callable; got {score_function!r}.")
    except TypeError as error:
        error.add_note(
            "If the model needs its input in another form, pass as estimator a function that "
            "takes X and returns the scores."
        )
        raise
    if type(output) is np.ndarray and output.ndim == 1:
        columns = [output]
    elif type(output) is np.ndarray and output.shape[1:] in ((1,), (2,)):
        columns = [output[:, 0]] if output.shape[1] == 1 else [output[:, 0], output[:, 1]]
    else:
        columns = NamedColumns.from_input(output, "The scores").columns
    if not 0 < len(columns) <= 2:
        raise ValueError(f"The scores must have 1 or 2 columns; got {len(columns)}.")
    if score_function is not None:
        if len(columns[0]) != count_rows(X):
            raise ValueError(
                f"estimator returned {len(columns[0]):,} scores for {count_rows(X):,} rows of X."
            )
        if type(output) is not np.ndarray:
            check_aligned_rows(("X", "scores"), (X, output))
    return [*map(read_floats, columns, repeat("The scores"))]
