"""CorrelationRemover."""

from functools import partial
from typing import Self

import numpy as np

from evenhand._base import FittedAttribute, set_public_module
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import attach_table, get_meta
from evenhand._data.table import Table
from evenhand._typing import Array, Category, FloatArray, Name, TableLike
from evenhand._validation import check_real
from evenhand.preprocessing._base import Transformer, read_checked_table
from evenhand.preprocessing._correlation.regression import SensitiveRegression, fit_regression


@set_public_module("evenhand.preprocessing")
class CorrelationRemover(Transformer[SensitiveRegression]):
    """Remove the linear correlation between sensitive columns and all others.

    Each other column ``z`` is regressed on the centred sensitive columns ``S``, and becomes
    ``z - alpha * (S - sensitive_mean_) @ beta_``. The sensitive columns are dropped. A nonlinear
    model may still recover them from the result.

    Parameters
    ----------
    sensitive_feature_ids : list of str or int, default=()
        The sensitive columns, by name, or by position in an array. A string or categorical
        column counts as its one-hot encoding, with missing values as one more category, and
        a `MissingValueWarning`.
    alpha : float, default=1
        How much of the correlation to remove, from none (0) to all (1).

    Attributes
    ----------
    beta_ : ndarray of shape (n_sensitive, n_other)
        The regression coefficients. A categorical column has a row for each category.
    sensitive_mean_ : ndarray of shape (n_sensitive,)
        The mean of each sensitive column, or the frequency of each category.
    categories_ : list
        For each sensitive column, the list of its categories, or None if it is numeric.
    lookup_ : dict
        The index of each column of X.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if X has column names that are all strings.

    Examples
    --------
    >>> from evenhand.preprocessing import CorrelationRemover
    >>> X = [[0, 1.0], [0, 3.0], [1, 5.0], [1, 7.0]]
    >>> CorrelationRemover(sensitive_feature_ids=[0]).fit_transform(X).ravel()
    array([3., 5., 3., 5.])
    """

    _fit_type = SensitiveRegression

    beta_ = FittedAttribute[FloatArray]("beta")
    sensitive_mean_ = FittedAttribute[FloatArray]("sensitive_mean")
    categories_ = FittedAttribute[list[list[Category] | None]]("categories")

    def __init__(self, *, sensitive_feature_ids: object = (), alpha: float = 1) -> None:
        self.sensitive_feature_ids = sensitive_feature_ids
        self.alpha = alpha

    def fit(self, X: TableLike, y: TableLike = None, sample_weight: TableLike = None) -> Self:
        """Learn the regression, in one read of X.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored
        sample_weight : vector of shape (n_samples,), optional

        Returns
        -------
        self
        """
        return self._fit_batch(X, sample_weight, None)

    def partial_fit(
        self, X: TableLike, y: TableLike = None, sample_weight: TableLike = None
    ) -> Self:
        """Add a batch of rows. The result equals one `fit` on all the batches.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored
        sample_weight : vector of shape (n_samples,), optional

        Returns
        -------
        self
        """
        return self._fit_batch(X, sample_weight, vars(self).get("_fit"))

    def _check_output_parameters(self) -> None:
        check_real("alpha", self.alpha)

    def _fit_batch(
        self, X: TableLike, sample_weight: TableLike, previous: SensitiveRegression | None
    ) -> Self:
        self._check_output_parameters()
        if previous:
            schema = previous.header
            sensitive = previous.sensitive_indices
            table = read_checked_table(get_meta(X), schema, type(self))
            if table.schema == schema and sensitive != schema.find_column_indices(
                self.sensitive_feature_ids
            ):
                raise ValueError("sensitive_feature_ids changed between batches. Call fit instead.")
        else:
            table = Table(get_meta(X))
            table.check_not_empty(require_rows=False)
            schema = table.schema
            sensitive = schema.find_column_indices(self.sensitive_feature_ids)
        inputs = attach_table(Inputs(X=X, sample_weight=sample_weight), table)
        self._fit = fit_regression(schema, sensitive, inputs, previous)
        return self

    @property
    def lookup_(self) -> dict[Name, int]:
        """The index of each column of X."""
        schema = self._fitted.header
        return {schema.get_column_id(index): index for index in range(schema.column_count)}

    def transform(self, X: TableLike) -> TableLike:
        """Drop the sensitive columns, and remove their effect from the others.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_other)
            float32 if X is, and otherwise float64. Dask input gives lazy output.
        """
        alpha = 1 if self.alpha == 1 else check_real("alpha", self.alpha)
        remove_effects = partial(self._fitted.remove_effects, alpha)
        return self._map_table(remove_effects, X, self.get_feature_names_out)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the columns that `transform` keeps.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the columns of X, if fit did not see them.

        Returns
        -------
        ndarray of str
        """
        return np.delete(self._get_input_names(input_features), self._fitted.sensitive_indices)
