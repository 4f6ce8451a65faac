"""PrototypeRepresentationLearner."""

from typing import ClassVar, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state

from evenhand import _evenhand as core
from evenhand._base import FittedAttribute, set_public_module
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import attach_table, get_meta, map_rows
from evenhand._data.table import Table
from evenhand._formatting import emit_warning
from evenhand._scoring import compute_accuracy
from evenhand._typing import Array, Decisions, FloatArray, TableLike
from evenhand._validation import check_boolean, check_integer, check_option, check_real
from evenhand.exceptions import (
    IgnoredParameterWarning,
)
from evenhand.preprocessing._base import Transformer, read_checked_table
from evenhand.preprocessing._missing_groups import warn_missing_groups
from evenhand.preprocessing._prototypes.diagnostics import warn_if_constant, warn_if_not_converged
from evenhand.preprocessing._prototypes.model import PrototypeModel
from evenhand.preprocessing._prototypes.optimization import (
    TERM_PARAMETERS,
    OptimizerResult,
    OptimizerSettings,
    compute_auto_weight,
    minimize_objective,
)
from evenhand.preprocessing._prototypes.table import read_table
from evenhand.preprocessing._prototypes.training_set import PrototypeTrainingSet

#: With fewer iterations, too few on all rows would remain to correct a fit on a subsample.
_MIN_ITERATIONS_FOR_SUBSAMPLE = 101


def _warn_about_groups(training_set: PrototypeTrainingSet, fairness_weight: float) -> None:
    missing_count = training_set.missing_group_count
    warn_missing_groups(missing_count, "are excluded from the fairness term only")
    if len(training_set.groups) < 2 and fairness_weight:
        emit_warning(
            "The fairness term is dropped, because there are fewer than two groups to compare. "
            "Give sensitive_features or sensitive_feature_ids, or set fairness_weight=0.",
            IgnoredParameterWarning,
        )


def _build_model(
    result: OptimizerResult,
    table: Table,
    feature_indices: list[int],
    training_set: PrototypeTrainingSet,
) -> PrototypeModel:
    feature_count = len(feature_indices)
    prototype_count = len(result.point[:-feature_count]) // (feature_count + 1)
    prototypes, coef, alpha = np.split(
        result.point, [prototype_count * feature_count, -feature_count]
    )
    loss_terms = dict(zip(TERM_PARAMETERS, result.terms, strict=True))
    if training_set.classes is None:
        loss_terms["classification"] = 0.0
    return PrototypeModel(
        header=table.schema,
        feature_indices=feature_indices,
        prototypes=prototypes.reshape(prototype_count, -1) + training_set.center,
        coef=coef.copy(),
        alpha=alpha.copy(),
        labels=training_set.classes,
        loss=result.loss,
        loss_terms=loss_terms,
        loss_curve=result.loss_curve,
    )


@set_public_module("evenhand.preprocessing")
class PrototypeRepresentationLearner(ClassifierMixin, Transformer[PrototypeModel]):
    """Represent rows by their closeness to prototypes that all groups use alike.

    This is the method of Zemel et al. (2013). A row's representation ``M`` is the softmax of
    minus its distances ``sqrt(sum(alpha_ * (x - prototype) ** 2))``. The fit minimises a weighted
    sum of three terms: the squared error of the reconstruction ``M @ prototypes_``, the log loss
    of the probability ``M @ coef_``, and the mean gap between groups in their mean ``M``.
    Standardise X first. X may be a SciPy sparse matrix, which is never made dense.

    Parameters
    ----------
    n_prototypes : int, default=2
    reconstruct_weight : float or "auto", default="auto"
        The weight of the reconstruction term. "auto" is 0.1 divided by the total weighted variance
        of the features if `fit` has labels and ``target_weight`` is not 0, and otherwise 1.
    target_weight, fairness_weight : float, default=1.0
        The weights of the classification and fairness terms.
    random_state : int, RandomState or None, default=None
        Seeds the starting points.
    tol : float, default=1e-6
        L-BFGS-B stops when the projected gradient or the relative gain falls to this.
    max_iter : int, default=1000
        The maximum number of iterations per start, over all stages. If it is above 100 and
        there are many rows, most iterations use a subsample, and count half.
    sensitive_feature_ids : list of str or int, optional
        Columns of X that hold the groups. They are not used as features.
    init : {"random", "k-means++"}, default="random"
        Start with prototypes in the unit cube, as fairlearn does, or on rows of X.
    n_init : int, default=1
        The number of starts. The one that reaches the lowest objective is kept.
    warm_start : bool, default=False
        Continue from the last fit, if there is one.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_prototypes, n_features)
    coef_ : ndarray of shape (n_prototypes,)
        The probability of ``classes_[1]`` at each prototype.
    alpha_ : ndarray of shape (n_features,)
        The weight of each feature in the distance.
    classes_ : ndarray of shape (2,), or None if fit had no labels
    loss_ : float
        The objective at the result.
    loss_terms_ : dict
        Its unweighted ``"reconstruction"``, ``"classification"`` and ``"fairness"`` terms.
        A term that was dropped is 0.
    loss_curve_ : list of float
        The lowest objective so far, at each iteration. It is constant while a subsample is in use.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if X has column names that are all strings.

    Examples
    --------
    >>> from evenhand.preprocessing import PrototypeRepresentationLearner
    >>> X = [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]]
    >>> learner = PrototypeRepresentationLearner(random_state=0)
    >>> learner.fit(X, [0, 0, 1, 1], sensitive_features=["a", "b", "a", "b"]).predict(X)
    array([0, 0, 1, 1])
    >>> learner.transform(X).shape
    (4, 2)
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    _fit_type = PrototypeModel
    _read_table = staticmethod(read_table)

    prototypes_ = FittedAttribute[FloatArray]("prototypes")
    coef_ = FittedAttribute[FloatArray]("coef")
    alpha_ = FittedAttribute[FloatArray]("alpha")
    classes_ = FittedAttribute[Array | None]("labels")
    loss_ = FittedAttribute[float]("loss")
    loss_terms_ = FittedAttribute[dict[str, float]]("loss_terms")
    loss_curve_ = FittedAttribute[list[float]]("loss_curve")
    n_iter_ = FittedAttribute[int]("n_iter")

    def __init__(
        self,
        n_prototypes: int = 2,
        reconstruct_weight: float | Literal["auto"] = "auto",
        target_weight: float = 1.0,
        fairness_weight: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        *,
        sensitive_feature_ids: object = None,
        init: str = "random",
        n_init: int = 1,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.reconstruct_weight = reconstruct_weight
        self.target_weight = target_weight
        self.fairness_weight = fairness_weight
        self.random_state = random_state
        self.tol = tol
        self.max_iter = max_iter
        self.sensitive_feature_ids = sensitive_feature_ids
        self.init = init
        self.n_init = n_init
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: TableLike = None,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
    ) -> Self:
        """Learn the prototypes.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : vector of shape (n_samples,), optional
            Two classes. Without it, the classification term is dropped.
        sensitive_features : vector or table with n_samples rows, optional
            The groups. A row whose group is missing is excluded from the fairness term only, with
            a `MissingValueWarning`.
        sample_weight : vector of shape (n_samples,), optional

        Returns
        -------
        self
        """
        prototype_count = check_integer("n_prototypes", self.n_prototypes, 1)
        weights = self._check_term_weights()
        tol = check_real("tol", self.tol, 0)
        max_iter = check_integer("max_iter", self.max_iter, 0)
        check_option("init", self.init, ("random", "k-means++"))
        is_resumed = check_boolean("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        start_count = 1 if is_resumed else check_integer("n_init", self.n_init, 1)
        show_progress = check_integer("verbose", self.verbose, 0) > 0
        random = check_random_state(self.random_state)

        table = read_table(get_meta(X))
        table.check_not_empty(require_rows=False)
        sensitive_indices = table.schema.find_column_indices(self.sensitive_feature_ids)
        feature_indices = table.schema.get_other_indices(sensitive_indices)
        if sensitive_indices and not feature_indices:
            raise ValueError("X has 0 feature(s) beside those in sensitive_feature_ids.")
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        training_set = PrototypeTrainingSet(
            feature_indices, sensitive_indices, attach_table(inputs, table)
        )
        if is_resumed:
            self._check_resumable(table, feature_indices, training_set)
        if training_set.classes is None:
            weights["classification"] = 0.0
        _warn_about_groups(training_set, weights["fairness"])

        subsample = None
        if max_iter >= _MIN_ITERATIONS_FOR_SUBSAMPLE:
            parameter_count = (prototype_count + 1) * len(feature_indices) + prototype_count
            subsample = training_set.pack_subsample(parameter_count)
        source = training_set.pack_all_rows()
        try:
            if self.reconstruct_weight == "auto" and weights["classification"]:
                weights["reconstruction"] = compute_auto_weight(source, training_set.center)
            settings = OptimizerSettings(
                term_weights=[*weights.values()], tol=tol, max_iter=max_iter
            )
            starts = (
                self._create_start(training_set, random, is_resumed) for _ in range(start_count)
            )
            results = (
                minimize_objective(source, subsample, start, settings, show_progress)
                for start in starts
            )
            best = min(results, key=lambda result: result.loss)
        except core.NonFiniteError:
            raise ValueError(
                "The objective overflows: X or a term's weight is too large. Standardise X."
            ) from None

        model = _build_model(best, table, feature_indices, training_set)
        warn_if_not_converged(best, max_iter)
        if weights["classification"]:
            warn_if_constant(model, training_set, weights, best.selected_fraction)
        self._fit = model
        return self

    def _check_term_weights(self) -> dict[str, float]:
        """Return the weight of each term, with 1 for "auto"."""
        weights = {term: getattr(self, name) for term, name in TERM_PARAMETERS.items()}
        if isinstance(self.reconstruct_weight, str):
            if self.reconstruct_weight != "auto":
                raise ValueError(
                    "reconstruct_weight must be a number or 'auto'; "
                    f"got {self.reconstruct_weight!r}."
                )
            weights["reconstruction"] = 1.0
        return {
            term: check_real(TERM_PARAMETERS[term], weight, 0) for term, weight in weights.items()
        }

    def _check_resumable(
        self, table: Table, feature_indices: list[int], training_set: PrototypeTrainingSet
    ) -> None:
        read_checked_table(table.data, self._fit.header, type(self), read_table)
        if feature_indices != self._fit.feature_indices or self.n_prototypes != len(self.coef_):
            raise ValueError("warm_start needs the same n_prototypes and features as the last fit.")
        if self.classes_ is not None and training_set.classes is not None:
            expected = self.classes_.tolist()
            actual = training_set.classes.tolist()
            if actual != expected:
                raise ValueError(f"warm_start needs the classes {expected} again; y has {actual}.")

    def _create_start(
        self, training_set: PrototypeTrainingSet, random: np.random.RandomState, is_resumed: bool
    ) -> FloatArray:
        """Return a starting point: the centred prototypes, `coef` and `alpha`."""
        center = training_set.center
        if is_resumed:
            return np.concatenate([(self.prototypes_ - center).ravel(), self.coef_, self.alpha_])
        prototype_count = int(self.n_prototypes)
        if prototype_count * (len(center) + 1) > 2**40:
            raise MemoryError(f"n_prototypes={prototype_count:,} is too many to hold in memory.")
        if self.init == "random":
            prototypes = random.rand(prototype_count, len(center)) - center
        else:
            prototypes = training_set.seed_prototypes(prototype_count, random)
        coef = random.rand(prototype_count)
        return np.concatenate([prototypes.ravel(), coef, np.ones(len(center))])

    def transform(self, X: TableLike) -> TableLike:
        """Return each row's membership of each prototype.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_prototypes)
            Each row sums to 1. float32 if X is. Dask input gives lazy output.
        """
        return self._map_table(self._fitted.compute_memberships, X, self.get_feature_names_out)

    def predict_proba(self, X: TableLike) -> TableLike:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, 2)
            In the order of ``classes_``.
        """
        model = self._fitted
        return self._map_table(model.compute_probabilities, X, model.get_labels().tolist)

    def predict(self, X: TableLike) -> TableLike:
        """Return the more probable class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        model = self._fitted
        classes = model.classes
        return self._map_table(
            lambda table: classes.decode_decisions(model.compute_decisions(table)), X
        )

    def score(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : vector of shape (n_samples,)
        sample_weight : vector of shape (n_samples,), optional

        Returns
        -------
        float
        """
        model = self._fitted
        estimator_type = type(self)

        def compute_decisions(_: int | None, partition: Inputs) -> Decisions:
            table = read_checked_table(partition.X, model.header, estimator_type, read_table)
            return model.compute_decisions(table)

        inputs = Inputs(X=X, y=y, sample_weight=sample_weight)
        return compute_accuracy(compute_decisions, model.classes, inputs)

    def inverse_transform(self, X: TableLike) -> TableLike:
        """Reconstruct the features, as ``X @ prototypes_``.

        Parameters
        ----------
        X : table of shape (n_samples, n_prototypes)
            Memberships, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        model = self._fitted
        names = self._get_input_names(None)[model.feature_indices]
        return map_rows(
            lambda _, partition: model.reconstruct_features(Table(partition.X)),
            Inputs(X=X),
            names.tolist,
        )

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the columns of `transform`, one for each prototype.

        Parameters
        ----------
        input_features : list of str, optional
            Only checked against the columns seen in fit.

        Returns
        -------
        ndarray of str
        """
        self._get_input_names(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(len(self.coef_))], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        tags.target_tags.required = False
        return tags
