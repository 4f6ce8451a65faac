"""The Adult data set."""

from importlib.resources import files

import pandas as pd
from sklearn.utils import Bunch

from evenhand._base import set_public_module


@set_public_module("evenhand.datasets")
def load_adult() -> Bunch:
    """Load the Adult census income data, which comes with the package.

    It is by Barry Becker and Ronny Kohavi (1996), from the UCI Machine Learning Repository,
    under the CC BY 4.0 licence. The first 32,561 of its 48,842 rows are the original training set.

    Returns
    -------
    sklearn.utils.Bunch
        ``data`` has the 14 features, ``target`` the class (``"<=50K"`` or ``">50K"``), and
        ``frame`` both. Text columns are categorical, with NaN where a value is unknown.
        ``feature_names`` and ``target_names`` list the columns, and ``DESCR`` gives the credit.

    Examples
    --------
    >>> from evenhand.datasets import load_adult
    >>> load_adult().data.shape
    (48842, 14)
    """
    directory = files("evenhand.datasets")
    with (directory / "adult.csv.gz").open("rb") as file:
        frame = pd.read_csv(file, compression="gzip").drop(columns="split")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    data = frame.drop(columns="class")
    return Bunch(
        data=data,
        target=frame["class"],
        frame=frame,
        feature_names=list(data),
        target_names=["class"],
        DESCR=(directory / "ADULT.md").read_text(encoding="utf-8"),
    )
