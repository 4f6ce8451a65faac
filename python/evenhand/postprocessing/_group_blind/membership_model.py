"""The model of group membership, and the features that a group-blind rule derives from it.

A constraint term is one bounded rate in one group, with the index
``rate_index * group_count + group_code``. The estimator's classes are the terms. It is trained on
the rows that count in a term, so for true positive rate parity it models the group of positives.
"""

from typing import Annotated, NamedTuple, Protocol

import numpy as np
from sklearn.metrics import roc_auc_score

from evenhand._data.categorical import CategoryCodes
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.dataset import EncodedDataset
from evenhand._meta_estimator.fingerprint import (
    Fingerprint,
    check_feature_count,
    create_mismatch_error,
)
from evenhand._meta_estimator.introspection import is_fitted
from evenhand._serialization.invariants import check_range, check_shape
from evenhand._serialization.schema import SavedKey
from evenhand._statistics.confusion import NEGATIVE, POSITIVE, UNLABELED
from evenhand._typing import Array, Category, FloatArray, Mask, TableLike
from evenhand.postprocessing._group_blind.calibration import (
    PiecewiseLogisticModel,
    compute_log_odds,
)
from evenhand.postprocessing._group_blind.encoding import FeatureEncoder
from evenhand.postprocessing._validation_set import ValidationSet

#: The label code that a rate is conditioned on. The other rates count every row.
_CONDITIONING_LABELS = {"fpr": NEGATIVE, "tpr": POSITIVE}


class TermClassifier(Protocol):
    """A fitted `group_estimator`, whose classes are indices of constraint terms."""

    classes_: Array

    def predict_proba(self, X: TableLike, /) -> TableLike: ...


class MembershipFeatures(NamedTuple):
    """The inputs of a group-blind rule, with one row for each sample."""

    #: The calibrated probability of pos_label.
    positive_probabilities: FloatArray
    #: The probability of counting in each term, divided by its mean on the validation set.
    terms: FloatArray


class GroupMembershipModel(NamedTuple):
    """A fitted group estimator, with the calibration of its output and of the scores."""

    estimator: TermClassifier
    #: None if the estimator takes X unchanged.
    encoder: Annotated[FeatureEncoder | None, SavedKey("encoding")]
    rates: tuple[str, ...]
    #: Whether the scores of the label's model are probabilities.
    scores_are_probabilities: Annotated[bool, SavedKey("probability")]
    label_calibration: Annotated[PiecewiseLogisticModel, SavedKey("label")]
    #: The calibration of each term.
    term_calibrations: Annotated[list[PiecewiseLogisticModel], SavedKey("cells")]
    #: Each term's mean probability on the validation set.
    term_means: Annotated[FloatArray, SavedKey("means")]
    auc: float
    #: Of `estimator`. None for a model that was saved in format 2.
    fingerprint: Fingerprint | None

    def check_invariants(self) -> None:
        term_count = len(self.term_calibrations)
        check_shape("label.knots", self.label_calibration.knots, (1 + term_count,))
        for calibration in self.term_calibrations:
            check_shape("cells[].knots", calibration.knots, (2,))
        check_shape("means", self.term_means, (term_count,))
        check_range("means", self.term_means, 1e-100, 1 + 1e-9)
        check_range("auc", self.auc, 0, 1 + 1e-9)

    def check_estimator(self, feature_count: int) -> None:
        """Raise ValueError unless `estimator`, which `from_json` was given, is the saved model.

        `feature_count` is the number of features of the label's model, or 0 if it is unknown.
        """
        parameter = "group_estimator"
        estimator = self.estimator
        if not (hasattr(estimator, "predict_proba") and is_fitted(estimator)):
            reason = "it is not a fitted classifier with predict_proba"
            raise create_mismatch_error(parameter, reason)
        classes = np.asarray(getattr(estimator, "classes_", ())).tolist()
        expected_classes = list(range(len(self.term_calibrations)))
        if classes != expected_classes:
            reason = f"it has the classes {classes}; expected {expected_classes}"
            raise create_mismatch_error(parameter, reason)
        if self.encoder is not None:
            feature_count = len(self.encoder.categories)
        if self.encoder is not None or self.fingerprint is None:
            check_feature_count(parameter, estimator, feature_count)
        if self.fingerprint is not None:
            self.fingerprint.check_model(parameter, estimator, estimator.predict_proba)

    def compute_features(self, X: TableLike, scores: FloatArray) -> MembershipFeatures:
        """Return the rule's inputs for `X`, for which the label's model returned `scores`."""
        features = self.encoder.transform(X) if self.encoder else X
        probabilities = predict_term_probabilities(
            self.estimator, features, self.rates, len(self.term_calibrations)
        )
        return self.apply_calibration(scores, probabilities)

    def apply_calibration(
        self, scores: FloatArray, probabilities: FloatArray
    ) -> MembershipFeatures:
        """Return the rule's inputs, given the output of `predict_term_probabilities`."""
        inputs = _build_calibration_inputs(scores, probabilities, self.scores_are_probabilities)
        positive_probabilities = self.label_calibration.predict_probability(inputs)
        calibrated_columns = [
            calibration.predict_probability(inputs[:, [0, 1 + term]])
            for term, calibration in enumerate(self.term_calibrations)
        ]
        terms = _normalize_within_rates(np.column_stack(calibrated_columns), self.rates)
        terms_by_rate = terms.reshape(len(scores), len(self.rates), -1)
        # P(group, label) = P(group | label) * P(label).
        for rate_index, rate in enumerate(self.rates):
            label = _CONDITIONING_LABELS.get(rate)
            if label == POSITIVE:
                terms_by_rate[:, rate_index] *= positive_probabilities[:, None]
            elif label == NEGATIVE:
                terms_by_rate[:, rate_index] *= (1 - positive_probabilities)[:, None]
        return MembershipFeatures(
            positive_probabilities=positive_probabilities,
            terms=terms_by_rate.reshape(len(scores), -1) / self.term_means,
        )


def encode_constraint_terms(
    dataset: EncodedDataset, pos_label: Category, rates: tuple[str, ...]
) -> CategoryCodes:
    """Return the index of the term that each row counts in, or `MISSING_CODE` if there is none."""
    group_codes = dataset.groups.codes.to_row_codes()
    group_count = len(dataset.groups.categories)
    label_codes = dataset.labels.encode_labels(pos_label).to_row_codes()
    raw_codes = np.zeros(len(group_codes), np.uint32)
    for rate_index, rate in enumerate(rates):
        is_counted = group_codes != MISSING_CODE
        if rate in _CONDITIONING_LABELS:
            is_counted &= label_codes == _CONDITIONING_LABELS[rate]
        raw_codes[is_counted] = 1 + rate_index * group_count + group_codes[is_counted]
    term_count = len(rates) * group_count
    return CategoryCodes(
        raw=raw_codes, map=[MISSING_CODE, *range(term_count)], category_count=term_count
    )


def fit_calibration(
    *,
    estimator: TermClassifier,
    encoder: FeatureEncoder | None,
    rates: tuple[str, ...],
    validation_set: ValidationSet,
    probabilities: FloatArray,
    auc: float,
    fingerprint: Fingerprint,
) -> GroupMembershipModel:
    """Fit the calibration on `validation_set`, for which `estimator` returned `probabilities`."""
    is_probability = validation_set.pipeline.model.boundary.is_probability
    group_count = len(validation_set.pipeline.groups)
    term_count = probabilities.shape[1]
    inputs = _build_calibration_inputs(validation_set.scores, probabilities, is_probability)
    dataset = validation_set.dataset
    label_codes = dataset.labels.encode_labels(validation_set.positive_label).to_row_codes()
    term_codes = encode_constraint_terms(
        dataset, validation_set.positive_label, rates
    ).to_row_codes()

    def fit_logistic(features: FloatArray, targets: Mask, rows: Mask) -> PiecewiseLogisticModel:
        row_weights = None if dataset.weights is None else dataset.weights[rows]
        return PiecewiseLogisticModel.fit(features[rows], targets[rows], row_weights)

    return GroupMembershipModel(
        estimator=estimator,
        encoder=encoder,
        rates=rates,
        scores_are_probabilities=is_probability,
        label_calibration=fit_logistic(inputs, label_codes == POSITIVE, label_codes < UNLABELED),
        term_calibrations=[
            fit_logistic(
                inputs[:, [0, 1 + term]],
                term_codes == term,
                has_same_rate(term_codes, term, group_count),
            )
            for term in range(term_count)
        ],
        term_means=np.ones(term_count),
        auc=auc,
        fingerprint=fingerprint,
    )


def has_same_rate(term_codes: Array, term: int | np.intp, group_count: int) -> Mask:
    """Return which of `term_codes` belong to the rate of `term`."""
    return term_codes // group_count == term // group_count


def compute_group_auc(
    probabilities: FloatArray, term_codes: Array, weights: FloatArray | None, group_count: int
) -> float:
    """Return the mean over terms of the one-versus-rest AUC among the rows of the term's rate."""
    aucs = []
    for term, column in enumerate(probabilities.T):
        rows = has_same_rate(term_codes, term, group_count)
        row_weights = None if weights is None else weights[rows]
        is_member = term_codes[rows] == term
        aucs.append(roc_auc_score(is_member, column[rows], sample_weight=row_weights))
    return float(np.mean(aucs))


def predict_term_probabilities(
    estimator: TermClassifier, X: TableLike, rates: tuple[str, ...], term_count: int
) -> FloatArray:
    """Return each row's probability of each term's group, given that it counts in that rate."""
    class_probabilities = np.asarray(estimator.predict_proba(X))
    if not np.isfinite(class_probabilities).all():
        raise ValueError("group_estimator.predict_proba returned values that are not finite.")
    probabilities = np.zeros((len(class_probabilities), term_count))
    probabilities[:, estimator.classes_] = class_probabilities
    return _normalize_within_rates(probabilities, rates)


def _normalize_within_rates(probabilities: FloatArray, rates: tuple[str, ...]) -> FloatArray:
    """Scale each row so that the terms of each rate sum to 1."""
    by_rate = probabilities.reshape(len(probabilities), len(rates), -1) + 1e-12
    return (by_rate / by_rate.sum(axis=2, keepdims=True)).reshape(probabilities.shape)


def _build_calibration_inputs(
    scores: FloatArray, term_probabilities: FloatArray, scores_are_probabilities: bool
) -> FloatArray:
    """Return the scores as margins in column 0, followed by the log odds of each term."""
    margins = compute_log_odds(scores) if scores_are_probabilities else scores
    return np.column_stack([margins, compute_log_odds(term_probabilities)])
