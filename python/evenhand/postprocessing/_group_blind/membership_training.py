"""Fitting the group model, so that its output on the validation set generalizes to new rows.

The rule is tuned on the output of the one model that `predict` uses. That model separates the
groups better on its training rows than on new rows. A holdout set measures this optimism, and the
training set is the largest one that keeps it small.
"""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np

from evenhand._data.category_values import MISSING_CODE
from evenhand._data.rows import take_row_subset
from evenhand._meta_estimator.cross_fitting import HOLDOUT_FRACTION, FoldTrainer
from evenhand._meta_estimator.fingerprint import compute_fingerprint
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords, route_metadata
from evenhand._typing import EstimatorLike, FloatArray, IndexArray, Mask
from evenhand._validation import check_integer
from evenhand.postprocessing._group_blind.encoding import FeatureEncoder, create_default_estimator
from evenhand.postprocessing._group_blind.holdout_split import NestedSplit
from evenhand.postprocessing._group_blind.membership_model import (
    GroupMembershipModel,
    MembershipFeatures,
    TermClassifier,
    compute_group_auc,
    encode_constraint_terms,
    fit_calibration,
    has_same_rate,
    predict_term_probabilities,
)
from evenhand.postprocessing._validation_set import ValidationSet

#: The estimated understatement of the gap up to which the model is refitted on all rows.
_MAX_REFIT_BIAS = 0.006
#: The same for a model with a holdout set, which then removes most of the bias.
_MAX_HOLDOUT_BIAS = 0.02
#: A small group's gap is mostly sampling error, which a smaller training set does not reduce.
_MAX_BIAS_IN_STANDARD_ERRORS = 3
#: Calibration on overfitted output opens a gap even where the scores have none.
_MIN_DISPARITY = 0.05
_MIN_TRAINING_FRACTION = 0.05
_MAX_FIT_COUNT = 3
#: Negative, positive and unlabelled.
_LABEL_CODE_COUNT = 3


class GroupModelConfig(NamedTuple):
    #: None for the default.
    estimator: EstimatorLike | None
    cv: CrossValidationLike
    split_keywords: Keywords
    #: Whether a certificate needs rows that the model has not seen.
    requires_holdout: bool
    seed: int


class Disparities(NamedTuple):
    """For each term, how far a rule must move its rate, and the standard error of that rate."""

    values: FloatArray
    standard_errors: FloatArray


class MembershipTrainingResult(NamedTuple):
    membership_model: GroupMembershipModel
    validation_set: ValidationSet
    #: What `predict` computes for the validation set.
    features: MembershipFeatures
    #: Indices into the validation set. None if all of its rows are representative of new rows.
    holdout_rows: IndexArray | None


class _UncalibratedModel(NamedTuple):
    """A fitted group estimator before calibration."""

    estimator: TermClassifier
    #: These two have one row for each row of the validation set.
    probabilities: FloatArray
    is_training_row: Mask


class _Separations(NamedTuple):
    """For each term, its mean probability in its rows minus that in the other rows of its rate."""

    training: FloatArray
    holdout: FloatArray


class MembershipTrainer:
    """Fits the group model for the bounded `rates`, and calibrates it."""

    def __init__(
        self, validation_set: ValidationSet, rates: tuple[str, ...], config: GroupModelConfig
    ) -> None:
        assert validation_set.training_set
        X = validation_set.training_set.X
        dataset = validation_set.training_set.dataset
        validation_rows = validation_set.training_set.validation_rows
        usable_rows = dataset.get_included_indices()
        estimator = config.estimator
        weights = dataset.weights
        self._encoder = None
        if estimator is None:
            self._encoder = FeatureEncoder.from_table(take_row_subset(X, usable_rows))
            X = self._encoder.transform(X)
            estimator = create_default_estimator(self._encoder, config.seed)
            # Its penalties assume that the mean weight is 1.
            weights = None if weights is None else weights / weights[usable_rows].mean()
        term_codes = encode_constraint_terms(dataset, validation_set.positive_label, rates)
        routed = route_metadata(estimator, config.cv, weights, None, config.split_keywords)
        self._trainer = FoldTrainer(
            routed_estimator=routed, X=X, y=term_codes.to_row_codes(), usable_rows=usable_rows
        )
        self._rates = rates
        self._config = config
        self._term_count = term_codes.category_count
        self._group_count = term_codes.category_count // len(rates)

        is_usable = np.isin(validation_rows, usable_rows)
        self._validation_set = validation_set.take(np.flatnonzero(is_usable))
        self._rows = validation_rows[is_usable]
        self._features = self._trainer.take_features(self._rows, usable_rows)
        self._term_codes = self._trainer.y[self._rows]
        label_codes = self._validation_set.dataset.labels.encode_labels(
            validation_set.positive_label
        ).to_row_codes()
        # The rows that count in no term get the index after the last term.
        term_strata = np.minimum(self._term_codes, term_codes.category_count)
        self._strata = (_LABEL_CODE_COUNT * term_strata + label_codes).astype(np.uint16)

    def fit(
        self, disparities: Disparities, check_rows: Callable[[ValidationSet], None]
    ) -> MembershipTrainingResult:
        """Fit the model. `check_rows` raises if the problem is undefined on some rows."""
        config = self._config
        usable_rows = self._trainer.usable_rows
        check_rows(self._validation_set)
        if config.requires_holdout and self._validation_set.pipeline.model.is_fitted_internally:
            # The validation set is already the holdout set of the label's model.
            return self._calibrate_model(self._fit_model(np.setdiff1d(usable_rows, self._rows)))
        if config.cv is None and not config.requires_holdout:
            return self._calibrate_model(self._fit_model(usable_rows))

        if isinstance(config.cv, Integral):
            check_integer("cv", config.cv, 2)
            is_training_candidate = np.ones(len(self._rows), bool)
            fraction = 1 - HOLDOUT_FRACTION
        else:
            fold = self._trainer.create_holdout_fold(config.cv, self._term_codes)
            is_training_candidate = np.isin(self._rows, fold.train)
            fraction = 1.0
        split = self._create_split(is_training_candidate)
        for fit_count in range(1, _MAX_FIT_COUNT + 1):
            model = self._fit_model(split.select_rows(fraction))
            is_holdout = (
                ~model.is_training_row if is_training_candidate.all() else ~is_training_candidate
            )
            if not config.requires_holdout:
                # Calibration needs every term and both labels, even those with a single row.
                is_holdout |= ~np.isin(self._strata, self._strata[is_holdout])
            holdout_rows = np.flatnonzero(is_holdout)
            check_rows(self._validation_set.take(holdout_rows))
            separations = _Separations(
                training=self._measure_separations(model, model.is_training_row),
                holdout=self._measure_separations(model, is_holdout),
            )
            can_refit = fit_count == 1 and not config.requires_holdout
            if can_refit and _estimate_bias(separations, disparities, 1).max() <= _MAX_REFIT_BIAS:
                auc = self._compute_auc(model, holdout_rows)
                return self._calibrate_model(self._fit_model(usable_rows), auc=auc)
            reduction = _find_reduction_factor(
                separations, disparities, model.is_training_row.mean()
            )
            if reduction == 1:
                break
            fraction *= reduction
        return self._calibrate_model(model, holdout_rows)

    def _create_split(self, is_training_candidate: Mask) -> NestedSplit:
        sort_keys = [self._validation_set.scores]
        if self._encoder is not None:
            coefficients = np.sqrt(np.arange(2, 2 + self._features.shape[1]))
            sort_keys.append(np.nan_to_num(self._features) @ coefficients)
        if (weights := self._validation_set.dataset.weights) is not None:
            sort_keys.append(weights)
        return NestedSplit.from_strata(
            self._rows[is_training_candidate],
            self._strata[is_training_candidate],
            [key[is_training_candidate] for key in sort_keys],
            self._config.seed,
        )

    def _fit_model(self, rows: IndexArray) -> _UncalibratedModel:
        term_codes = self._trainer.y
        usable_rows = self._trainer.usable_rows
        usable_terms = term_codes[usable_rows]
        # A splitter can hold out all rows of a small term, but each must be a class of the model.
        is_unseen = ~np.isin(usable_terms, term_codes[rows]) & (usable_terms != MISSING_CODE)
        if is_unseen.any():
            rows = np.union1d(rows, usable_rows[is_unseen])
        # The caller has checked that group_estimator has predict_proba.
        estimator = cast(
            TermClassifier, self._trainer.fit_estimator(rows[term_codes[rows] != MISSING_CODE])
        )
        return _UncalibratedModel(
            estimator=estimator,
            probabilities=predict_term_probabilities(
                estimator, self._features, self._rates, self._term_count
            ),
            is_training_row=np.isin(self._rows, rows),
        )

    def _measure_separations(self, model: _UncalibratedModel, is_included: Mask) -> FloatArray:
        """Return each term's separation (see `_Separations`) on the rows where `is_included`."""
        rows = np.flatnonzero(is_included & (self._term_codes != MISSING_CODE))
        term_codes = self._term_codes[rows]
        weights = self._validation_set.dataset.weights
        row_weights = np.ones(len(rows)) if weights is None else weights[rows]
        term_weights = np.bincount(term_codes, row_weights, self._term_count)
        separations = np.zeros(self._term_count)
        for term in np.flatnonzero(term_weights):
            weighted_probabilities = row_weights * model.probabilities[rows, term]
            sums = np.bincount(term_codes, weighted_probabilities, self._term_count)
            is_other_term = has_same_rate(np.arange(self._term_count), term, self._group_count)
            is_other_term[term] = False
            if other_weight := term_weights[is_other_term].sum():
                other_mean = sums[is_other_term].sum() / other_weight
                separations[term] = sums[term] / term_weights[term] - other_mean
        return separations

    def _compute_auc(self, model: _UncalibratedModel, rows: IndexArray) -> float:
        weights = self._validation_set.dataset.weights
        return compute_group_auc(
            model.probabilities[rows],
            self._term_codes[rows],
            None if weights is None else weights[rows],
            self._group_count,
        )

    def _calibrate_model(
        self,
        model: _UncalibratedModel,
        holdout_rows: IndexArray | None = None,
        auc: float | None = None,
    ) -> MembershipTrainingResult:
        validation_set = self._validation_set
        rows = np.arange(len(self._rows)) if holdout_rows is None else holdout_rows
        membership_model = fit_calibration(
            estimator=model.estimator,
            encoder=self._encoder,
            rates=self._rates,
            validation_set=validation_set.take(rows),
            probabilities=model.probabilities[rows],
            auc=self._compute_auc(model, rows) if auc is None else auc,
            fingerprint=compute_fingerprint(
                model.estimator, model.estimator.predict_proba, self._features
            ),
        )
        features = membership_model.apply_calibration(validation_set.scores, model.probabilities)
        term_means = np.average(features.terms, axis=0, weights=validation_set.dataset.weights)
        return MembershipTrainingResult(
            membership_model=membership_model._replace(term_means=term_means),
            validation_set=validation_set,
            features=features._replace(terms=features.terms / term_means),
            holdout_rows=holdout_rows,
        )


def _estimate_bias(
    separations: _Separations, disparities: Disparities, training_fraction: float
) -> FloatArray:
    """Return by how much the validation set understates each term's gap on new rows.

    A rule moves a term's rate in proportion to the separation, so the part of the separation that
    exists on training rows alone is the part of the change that is missing on new rows.
    """
    training = separations.training.clip(min=0)
    holdout = separations.holdout.clip(min=0)
    excess = training_fraction * (training - holdout).clip(min=0)
    return np.maximum(disparities.values, _MIN_DISPARITY) * excess / (holdout + excess + 1e-9)


def _find_reduction_factor(
    separations: _Separations, disparities: Disparities, training_fraction: float
) -> float:
    """Return the factor by which to shrink the training set. It is 1 if the bias is acceptable."""
    limits = np.maximum(
        _MAX_HOLDOUT_BIAS, _MAX_BIAS_IN_STANDARD_ERRORS * disparities.standard_errors
    )
    reduction = 1.0
    while reduction * training_fraction / 2 >= _MIN_TRAINING_FRACTION and np.any(
        _estimate_bias(separations, disparities, reduction * training_fraction) > limits
    ):
        reduction /= 2
    return reduction
