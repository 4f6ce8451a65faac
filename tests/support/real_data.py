"""Real data for the benchmarks and tests.

Adult comes with the package, and German Credit is in data/ with its credit. The others may not be
redistributed, and are read from the directory in EVENHAND_DATA.
"""

import os
from pathlib import Path

import pandas as pd
from evenhand.datasets import load_adult

DATA_DIRECTORY = Path(
    os.environ.get("EVENHAND_DATA", Path(__file__).resolve().parents[3] / "shared/data")
)


def read_table(name):
    """Read the CSV file `name` from the data directory, or raise FileNotFoundError."""
    return pd.read_csv(DATA_DIRECTORY / name)


def load_numeric_dataset(name, categories=False):
    """Return the features, the 0/1 labels, and two groupings: "two" groups and "many" (5 or more).

    The features are the numeric and boolean columns, and with `categories` the others as codes.
    """
    frame, y, groups = load_dataset(name)
    if categories:
        text_columns = frame.select_dtypes(exclude=["number", "bool"])
        frame = frame.assign(
            **{name: text_columns[name].astype("category").cat.codes for name in text_columns}
        )
    return frame.select_dtypes(["number", "bool"]).astype(float), y, groups


def load_dataset(name):
    """Return all features, including the sensitive ones, the 0/1 labels and the two groupings."""
    if name == "adult":
        frame = load_adult().frame
        y = frame.pop("class") == ">50K"
        binary_groups = frame["sex"]
        multiclass_groups = frame["race"]
    elif name == "german":
        frame = pd.read_csv(Path(__file__).parent / "data/german.csv.gz")
        is_female = frame["personal_status"].isin(["A92", "A95"])
        y = frame.pop("credit") == "good"
        binary_groups = is_female.map({True: "female", False: "male"})
        multiclass_groups = pd.cut(frame["age"], [0, 25, 30, 35, 45, 99]).astype(str)
    else:
        frame = read_table("diabetes.csv.gz")
        binary_groups = frame["gender"].where(frame["gender"] == "Female", "Not female")
        y = frame.pop("readmit_30_days") == 1
        multiclass_groups = frame["race"].fillna("Unknown")
    return frame, y.astype(int), {"two": binary_groups, "many": multiclass_groups}
