"""Construction of the validation set, with a model that is already fitted or is fitted here."""

from typing import NamedTuple

import numpy as np

from evenhand._data.category_values import normalize_category
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import Inputs
from evenhand._data.missing_values import MissingValuePolicy
from evenhand._data.partitions import Partitions, get_meta, is_lazy
from evenhand._data.targets import BinaryClasses, build_class_array, collect_original_labels
from evenhand._data.weights import check_total_weight
from evenhand._formatting import format_values
from evenhand._meta_estimator.column_assignment import ColumnAssignment
from evenhand._meta_estimator.cross_fitting import FoldTrainer, restore_final_ties
from evenhand._meta_estimator.introspection import (
    copy_fitted_model,
    get_fitted_feature_names,
    get_model_classes,
    has_generated_names,
    is_estimator,
)
from evenhand._meta_estimator.model_identity import attach_fingerprint, verify_copy
from evenhand._meta_estimator.response import ResponseRequest, ScoringModel, infer_scoring_model
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords, route_metadata
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._meta_estimator.synthetic_rows import RowSchema, infer_row_schema
from evenhand._meta_estimator.threshold_check import (
    compute_baseline_decisions,
    verify_decision_threshold,
)
from evenhand._typing import Category, FloatArray, IndexArray, Mask, ModelLike, TableLike
from evenhand.postprocessing._validation_set import TrainingSet, ValidationSet


class ValidationConfig(NamedTuple):
    estimator: ModelLike | None
    should_fit_estimator: bool
    response_request: ResponseRequest
    sensitive_feature_ids: object
    pos_label: object
    cv: CrossValidationLike
    #: Whether a model that is fitted here must not be trained on the validation set.
    requires_holdout: bool
    #: Whether the validation set must include the decisions of the unmitigated model.
    requires_model_decisions: bool = False
    #: Whether it must include the model's input, even if the model is already fitted.
    requires_training_set: bool = False
    #: Whether the sensitive columns are removed from X even if the model is a function.
    hides_groups_from_function: bool = False


class _EncodedPartition(NamedTuple):
    #: The model's input.
    X: TableLike
    dataset: EncodedDataset


class _PartitionLabels(NamedTuple):
    values: list[Category]
    #: None if there is no y.
    dtype: object


class _ScoredPartition(NamedTuple):
    #: Without its estimator, which need not be sent back from a Dask worker.
    model: ScoringModel
    dataset: EncodedDataset
    scores: FloatArray
    model_decisions: Mask | None
    schema: RowSchema | None


def build_validation_set(
    config: ValidationConfig, inputs: Inputs, keywords: Keywords
) -> ValidationSet:
    """Encode `inputs`, fit the model if `config` requires it, and score the rows."""
    if keywords and not config.should_fit_estimator:
        raise TypeError(
            f"fit got the unexpected keyword arguments {format_values(list(keywords))}: estimator "
            "is not fitted here, so they cannot be passed to it."
        )
    if config.should_fit_estimator and any(map(is_lazy, inputs)):
        raise ValueError(
            "With Dask input, estimator must be fitted already, since X stays on the workers."
        )
    layout = _assign_columns(config, inputs)

    def encode_partition(partition: Inputs) -> _EncodedPartition:
        X, columns = layout.split_inputs(partition)
        check_total_weight(columns.row_count)
        return _EncodedPartition(
            X=X, dataset=EncodedDataset.from_columns(columns, MissingValuePolicy())
        )

    if config.should_fit_estimator:
        validation_set = _fit_and_score(
            config, layout, encode_partition(inputs), inputs.sensitive_features, keywords
        )
    else:
        validation_set = _score_fitted_model(config, layout, Partitions(encode_partition, inputs))
    dataset = validation_set.dataset
    check_total_weight(len(dataset.groups.categories))
    validation_set.pipeline.model.classes.check_known_labels(dataset.labels.categories)
    dataset.missing_counts.emit_warning()
    return validation_set


def _assign_columns(config: ValidationConfig, inputs: Inputs) -> ColumnAssignment:
    estimator = config.estimator
    takes_remaining_columns = config.should_fit_estimator or (
        not is_estimator(estimator) and (config.hides_groups_from_function or estimator is None)
    )
    X = get_meta(inputs.X)
    return ColumnAssignment.from_inputs(
        X, inputs.y, config.sensitive_feature_ids, estimator, takes_remaining_columns
    )


def _score_fitted_model(
    config: ValidationConfig, layout: ColumnAssignment, partitions: Partitions[_EncodedPartition]
) -> ValidationSet:
    estimator = copy_fitted_model(config.estimator)
    # The scores are those of the favourable class, so the classes must be known first.
    if (labels := get_model_classes(estimator)) is None:
        classes = _infer_classes(partitions.map(_get_labels), config.pos_label)
    else:
        classes = BinaryClasses.from_labels(labels, config.pos_label)

    def score_partition(partition: _EncodedPartition) -> _ScoredPartition:
        X = partition.X
        model, scores = _compute_initial_scores(config, estimator, classes, X)
        decisions = (
            compute_baseline_decisions(model, X, scores)
            if config.requires_model_decisions
            else None
        )
        return _ScoredPartition(
            model=model._replace(estimator=None),
            dataset=partition.dataset,
            scores=scores,
            model_decisions=decisions,
            schema=None if estimator is None else infer_row_schema(X),
        )

    results = partitions.map(score_partition)
    model = _merge_models([result.model for result in results])
    if len(results) == 1:
        scores = results[0].scores
    else:
        scores = np.concatenate([result.scores for result in results])
    decisions = [result.model_decisions for result in results if result.model_decisions is not None]
    largest_partition = max(results, key=lambda result: len(result.scores))
    model = attach_fingerprint(model._replace(estimator=estimator), largest_partition.schema)
    local_X = partitions.local[0].X if partitions.local else None
    verify_copy(model, config.estimator, local_X, scores)

    dataset = EncodedDataset.concatenate([result.dataset for result in results])
    training_set = None
    if config.requires_training_set:
        local_dataset = partitions.local[0].dataset
        training_set = TrainingSet(
            X=local_X, dataset=local_dataset, validation_rows=np.arange(len(scores))
        )
    return ValidationSet(
        pipeline=_create_pipeline(layout, model, dataset),
        dataset=dataset,
        scores=scores,
        model_decisions=np.concatenate(decisions) if decisions else None,
        training_set=training_set,
    )


def _merge_models(models: list[ScoringModel]) -> ScoringModel:
    """Return one model, given what each partition inferred about the format of the scores."""
    if len({(model.response_format, model.boundary.cutoff) for model in models}) > 1:
        raise ValueError("The scores are probabilities in some partitions, but not in others.")
    # Only a partition with a score equal to the cutoff can override the default for ties.
    return max(
        models,
        key=lambda model: model.boundary.tie_is_positive == bool(model.classes.positive_index),
    )


def _fit_and_score(
    config: ValidationConfig,
    layout: ColumnAssignment,
    partition: _EncodedPartition,
    sensitive_features: TableLike,
    keywords: Keywords,
) -> ValidationSet:
    dataset = partition.dataset
    classes = _infer_classes([_get_labels(partition)], config.pos_label)
    label_codes = dataset.labels.encode_labels(normalize_category(classes.pos_label))
    y = classes.decode_decisions(label_codes.to_row_codes() == 1)
    routed = route_metadata(
        config.estimator, config.cv, dataset.weights, sensitive_features, keywords
    )
    labeled_rows = dataset.get_included_indices(labeled_only=True)
    trainer = FoldTrainer(routed_estimator=routed, X=partition.X, y=y, usable_rows=labeled_rows)

    training_rows = labeled_rows
    validation_rows = dataset.get_included_indices()
    if config.requires_holdout:
        fold = trainer.create_holdout_fold(config.cv, dataset.groups.codes.to_row_codes())
        training_rows = fold.train
        if len(validation_rows) > len(labeled_rows):
            # Labeled and unlabeled rows can differ, so their proportions must be preserved.
            weights = np.ones(len(y)) if dataset.weights is None else dataset.weights.copy()
            weights[fold.test] *= weights[labeled_rows].sum() / weights[fold.test].sum()
            dataset = dataset._replace(weights=weights)
        validation_rows = np.setdiff1d(validation_rows, training_rows)
    estimator = trainer.fit_estimator(training_rows)
    if (labels := get_model_classes(estimator)) is not None:
        if set(labels.tolist()) != set(classes.labels.tolist()):
            raise ValueError(
                "The estimator's classes_ differ from the labels that it was fitted on."
            )
        classes = BinaryClasses.from_labels(labels, config.pos_label)

    X = trainer.take_features(validation_rows, training_rows)
    model, scores = _compute_initial_scores(config, estimator, classes, X)
    model = attach_fingerprint(model, infer_row_schema(X))
    decisions = (
        compute_baseline_decisions(model, X, scores) if config.requires_model_decisions else None
    )
    if config.cv is not None and not config.requires_holdout:
        scores = _score_out_of_fold(trainer, config.cv, model, validation_rows, scores, decisions)
    if trainer.is_pairwise and layout.table_schema:
        # The model takes only the kernel's columns for its training rows.
        columns = layout.model_indices or range(layout.table_schema.column_count)
        layout = layout._replace(model_indices=[columns[row] for row in training_rows])
    dataset = dataset.take_rows(validation_rows)
    return ValidationSet(
        pipeline=_create_pipeline(layout, model, dataset),
        dataset=dataset,
        scores=scores,
        model_decisions=decisions,
        training_set=TrainingSet(
            X=partition.X, dataset=partition.dataset, validation_rows=validation_rows
        ),
    )


def _score_out_of_fold(
    trainer: FoldTrainer,
    cv: CrossValidationLike,
    final_model: ScoringModel,
    validation_rows: IndexArray,
    final_scores: FloatArray,
    decisions: Mask | None,
) -> FloatArray:
    """Return the out-of-fold scores, and overwrite `decisions` with the out-of-fold decisions.

    Unlabeled rows keep the scores of the final model, which was not trained on them.
    """
    scores = final_scores.copy()
    fold_indices = np.full(len(validation_rows), -1)
    for fold_index, fold in enumerate(trainer.create_folds(cv)):
        indices = np.searchsorted(validation_rows, fold.test)
        X = trainer.take_features(fold.test, fold.train)
        fold_model = final_model._replace(estimator=trainer.fit_estimator(fold.train))
        scores[indices] = fold_model.compute_scores(X)
        fold_indices[indices] = fold_index
        if decisions is not None:
            decisions[indices] = compute_baseline_decisions(fold_model, X, scores[indices])
    has_fold = fold_indices >= 0
    scores[has_fold] = restore_final_ties(
        scores[has_fold], final_scores[has_fold], fold_indices[has_fold]
    )
    return scores


def _compute_initial_scores(
    config: ValidationConfig, estimator: ModelLike | None, classes: BinaryClasses, X: TableLike
) -> tuple[ScoringModel, FloatArray]:
    """Score `X`, and infer the format of the model's scores from the result."""
    request = config.response_request
    model, scores = infer_scoring_model(estimator, config.should_fit_estimator, classes, request, X)
    if request.uses_boundary_distance:
        model = verify_decision_threshold(model, X, scores, request.cutoff is not None)
    return model, scores


def _create_pipeline(
    layout: ColumnAssignment, model: ScoringModel, dataset: EncodedDataset
) -> ScorePipeline:
    if get_fitted_feature_names(model.estimator) and not has_generated_names(model.estimator):
        layout = layout._replace(estimator_validates_features=True)
    return ScorePipeline(
        column_assignment=layout,
        model=model,
        attribute_names=dataset.attribute_names,
        groups=dataset.groups.categories,
    )


def _get_labels(partition: _EncodedPartition) -> _PartitionLabels:
    dataset = partition.dataset
    return _PartitionLabels(values=dataset.labels.raw_values, dtype=dataset.label_dtype)


def _infer_classes(partitions: list[_PartitionLabels], pos_label: object) -> BinaryClasses:
    dtype = partitions[0].dtype
    if dtype is None:
        raise ValueError(
            "fit requires y to be passed, but the target y is None: the classes are unknown."
        )
    labels = collect_original_labels(
        [label for partition in partitions for label in partition.values]
    )
    check_total_weight(len(labels))
    return BinaryClasses.from_labels(build_class_array(labels, dtype), pos_label)
