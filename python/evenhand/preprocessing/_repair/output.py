"""The conversion of the core's output, in which categories are codes, to an array or a frame."""

from collections.abc import Callable
from numbers import Real

import numpy as np

from evenhand._data.adapters.frames import OutputColumn
from evenhand._data.table import Table
from evenhand._typing import Array, Category, FloatArray
from evenhand.preprocessing._repair.schema import EncodedCategories, RepairSchema


def select_dtype_examples(values: FloatArray) -> list[Category]:
    """Return a few numbers, and None for NaN. A dtype that holds them can hold all `values`."""
    numbers = values[~np.isnan(values)]
    examples: list[Category] = []
    if (numbers != np.floor(numbers)).any():
        examples = [0.5]
    elif len(numbers):
        examples = [float(numbers.min()), float(numbers.max())]
    if len(numbers) < len(values):
        examples.append(None)
    return examples


def extract_categorical_outputs(
    output: Array, schema: RepairSchema, categorical_inputs: dict[int, EncodedCategories]
) -> dict[int, EncodedCategories]:
    """Return the categorical features of `output`, by feature index.

    The core has one code for all unknown categories. Where it kept that, the input's is restored.
    """
    categorical_outputs = {}
    for feature_index, column in categorical_inputs.items():
        codes = output[:, feature_index].astype(column.codes.dtype)
        known_count = len(schema.categories[feature_index] or ())
        categorical_outputs[feature_index] = EncodedCategories(
            codes=np.where(codes < known_count, codes, column.codes), categories=column.categories
        )
    return categorical_outputs


def build_output_array(output: Array, categorical_outputs: dict[int, EncodedCategories]) -> Array:
    """Replace the codes in `output` by their categories, in place if its dtype allows."""
    categories = (value for column in categorical_outputs.values() for value in column.categories)
    if not all(value is None or isinstance(value, Real) for value in categories):
        output = output.astype(object)
    elif categorical_outputs:
        output = output.astype(float, copy=False)
    for feature_index, column in categorical_outputs.items():
        values = (np.nan if value is None else value for value in column.categories)
        output[:, feature_index] = np.fromiter(values, output.dtype).take(column.codes)
    return output


def build_output_columns(
    output: Array,
    categorical_outputs: dict[int, EncodedCategories],
    schema: RepairSchema,
    table: Table,
    list_dtype_examples: Callable[[int], list[Category]],
) -> list[OutputColumn]:
    """Pair each repaired feature with its column of `table`, from which a frame takes its dtype."""
    columns = []
    for feature_index, column_index in enumerate(schema.feature_columns):
        if (categorical := categorical_outputs.get(feature_index)) is not None:
            values = categorical.codes
            possible_values = categorical.categories
        else:
            values = output[:, feature_index]
            possible_values = list_dtype_examples(feature_index)
        columns.append(
            OutputColumn(
                source=table.get_column(column_index),
                source_index=column_index,
                values=values,
                possible_values=possible_values,
            )
        )
    return columns
