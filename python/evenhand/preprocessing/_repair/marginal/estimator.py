"""DisparateImpactRemover."""

from collections.abc import Callable
from functools import partial

from evenhand._base import set_public_module
from evenhand._typing import Array
from evenhand._validation import check_real
from evenhand.preprocessing._features import Rows
from evenhand.preprocessing._repair.base import Repairer
from evenhand.preprocessing._repair.marginal.model import Marginals
from evenhand.preprocessing._repair.sample import RepairSample


@set_public_module("evenhand.preprocessing")
class DisparateImpactRemover(Repairer[Marginals]):
    """Give each feature, by itself, the same distribution in every group.

    This is the repair of Feldman et al. (2015). A number keeps its rank within its group, and
    becomes the median of the groups' quantiles at that rank. Categories, booleans and missing
    values get their pooled frequencies. Ties are broken at random. Groups under 1% of the weight,
    and rows whose group is missing, are mapped to this target but do not define it. The sensitive
    columns are dropped.

    A column whose groups differ only by sampling error is left unchanged. A column that is a
    function of a finer one, such as its bins, is recomputed from that one's repaired values.
    Other features may still reveal the group together: see `DependenceRemover`.

    Parameters
    ----------
    sensitive_feature_ids : list of str or int
        The sensitive columns, by name, or by position in an array. Each combination of their
        values is a group, and so are the rows where one is missing.
    repair : float, default=1.0
        From no change (0) to the full repair (1). Continuous values move this fraction of the
        way. A discrete or categorical column keeps its values, and gets the mixture of its
        group's distribution and the target, with this weight on the target.
    random_state : int, RandomState or None, default=0
        The seed of the random draws. Once fitted, the same call gives the same output.

    Attributes
    ----------
    groups_ : list
        The groups seen in fit. None stands for a missing one.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if X has column names that are all strings.

    Examples
    --------
    >>> from evenhand.preprocessing import DisparateImpactRemover
    >>> X = [["a", 1], ["a", 2], ["a", 3], ["b", 11], ["b", 12], ["b", 13]]
    >>> DisparateImpactRemover(sensitive_feature_ids=[0]).fit_transform(X).ravel()
    array([6., 7., 8., 6., 7., 8.])
    """

    _fit_type = Marginals
    _sample_rows = 2**18
    _uses_y = False

    def __init__(
        self, *, sensitive_feature_ids: object, repair: float = 1.0, random_state: object = 0
    ) -> None:
        self.sensitive_feature_ids = sensitive_feature_ids
        self.repair = repair
        self.random_state = random_state

    def _check_output_parameters(self) -> None:
        check_real("repair", self.repair, 0, 1)

    def _solve(self, sample: RepairSample, seed: int) -> Marginals:
        self._check_output_parameters()
        return Marginals.of(sample, seed)

    def _get_min_batch_size(self) -> int:
        return super()._get_min_batch_size() if self.repair else 0

    def _repair(self) -> Callable[[Rows, Array], None]:
        return partial(self._fitted.repair, check_real("repair", self.repair, 0, 1))
