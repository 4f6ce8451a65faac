"""DependenceRemover."""

from evenhand._base import set_public_module
from evenhand.preprocessing._repair.base import BaseRepairer, RepairFunction
from evenhand.preprocessing._repair.sample import RepairSample
from evenhand.preprocessing._repair.sequential.model import SequentialTransport


@set_public_module("evenhand.preprocessing")
class DependenceRemover(BaseRepairer[SequentialTransport]):
    """Give the features the same joint distribution in every group.

    This is the nonlinear counterpart of `CorrelationRemover`, for use before trees. Columns are
    repaired one at a time. A value keeps its rank among the rows of its group whose earlier
    columns are alike, and becomes the quantile at that rank among all rows whose earlier columns
    are like the repaired ones. A column that earlier ones nearly determine is repaired as its
    residual from them, so duplicates and sums stay consistent. The sensitive columns are dropped.

    A difference between the groups that sampling error explains is not repaired, because that
    would reveal the group in new rows. With few rows, small real differences therefore remain.

    Given ``y``, `fit` first repairs the score of a model of ``y``, to preserve its signal.
    Outputs are values seen in `fit`, but rows are no longer true records. Missing groups and
    groups under 1% of the weight are repaired, but do not define the output distribution.

    Parameters
    ----------
    sensitive_feature_ids : list of str or int
        The sensitive columns, by name, or by index in an array. Each combination of their
        values is a group, and so are the rows where one is missing.
    random_state : int, RandomState or None, default=0
        The seed of the random draws. Once fitted, the same call gives the same output.

    Attributes
    ----------
    groups_ : list
        The groups seen in fit. None denotes the missing group.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if X has column names that are all strings.

    Examples
    --------
    >>> from evenhand.datasets import load_adult
    >>> from evenhand.preprocessing import DependenceRemover
    >>> adult = load_adult()
    >>> remover = DependenceRemover(sensitive_feature_ids=["sex"]).set_output(transform="pandas")
    >>> out = remover.fit_transform(adult.data, adult.target)
    >>> husband = out["relationship"] == "Husband"
    >>> husband.groupby(adult.data["sex"], observed=True).mean().round(1).tolist()
    [0.4, 0.4]
    """

    _fit_type = SequentialTransport
    _max_sample_size = 2**16
    _uses_y = True

    def __init__(self, *, sensitive_feature_ids: object, random_state: object = 0) -> None:
        self.sensitive_feature_ids = sensitive_feature_ids
        self.random_state = random_state

    def _fit_model(self, sample: RepairSample, seed: int) -> SequentialTransport:
        return SequentialTransport.from_sample(sample, seed)

    def _get_repair_function(self) -> RepairFunction:
        return self._fitted.repair_rows
