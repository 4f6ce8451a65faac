"""Adapters for AIF360, which is optional and therefore imported on first use."""

import logging

import numpy as np
import pandas as pd


def make_aif360_dataset(features, groups, y):
    """Return a BinaryLabelDataset whose last feature is the group."""
    logging.disable(logging.WARNING)  # AIF360 logs a warning for each missing optional package.
    from aif360.datasets import BinaryLabelDataset

    frame = pd.DataFrame(np.asarray(features, float)).add_prefix("x").assign(group=groups, y=y)
    return BinaryLabelDataset(df=frame, label_names=["y"], protected_attribute_names=["group"])


def compute_aif360_weights(dataset):
    """Return the weights of AIF360's Reweighing for the groups 0 and 1."""
    from aif360.algorithms.preprocessing import Reweighing

    return Reweighing([{"group": 0}], [{"group": 1}]).fit_transform(dataset).instance_weights
