"""Splitting a vector, a table or a dict of vectors into a list of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenhand._data.adapters import convert_to_array, get_adapter
from evenhand._data.rows import is_frame, is_mapping, is_record
from evenhand._data.table import Table
from evenhand._formatting import format_values
from evenhand._typing import Column, Name, TableLike


@dataclass(slots=True)
class NamedColumns:
    """The columns of one input. An unnamed column has the name None."""

    names: list[Name]
    columns: list[Column]

    @classmethod
    def from_input(cls, data: TableLike, name: str) -> NamedColumns:
        if type(data) is not np.ndarray:
            if (column := get_adapter(data).convert_to_column(data)) is not None:
                column_name = getattr(data, "name", None)
                return cls(names=[None if column_name == "" else column_name], columns=[column])
            if is_record(data):
                return cls(
                    names=list(data), columns=[convert_to_array([data[key]], name) for key in data]
                )
            if is_mapping(data):
                return cls(
                    names=list(data),
                    columns=[read_single_column(data[key], f"{name}[{key!r}]") for key in data],
                )
            if not is_frame(data):
                input_type = type(data)
                data = convert_to_array(data, name)
                if data.ndim == 0:
                    raise TypeError(
                        f"{name} must hold one entry per row; got {input_type.__name__}."
                    )
        if len(data.shape) == 1:
            return cls(names=[None], columns=[data])
        table = Table(data, name)
        return cls.from_table(table, range(table.schema.column_count))

    @classmethod
    def from_table(cls, table: Table, column_indices: Sequence[int]) -> NamedColumns:
        names = table.schema.names
        return cls(
            names=[names[index] if names else None for index in column_indices],
            columns=[table.get_column(index) for index in column_indices],
        )

    def reorder_columns(self, expected_names: list[Name], name: str) -> NamedColumns:
        """Return the columns in the order of `expected_names`, if both sides have names."""
        if len(self.names) != len(expected_names):
            raise ValueError(
                f"{name} has {len(self.names)} column(s), but had {len(expected_names)} before."
            )
        # Two swapped 0/1 columns would otherwise pass unnoticed.
        if self.names == expected_names or None in expected_names or None in self.names:
            return NamedColumns(names=expected_names, columns=self.columns)
        if set(self.names) != set(expected_names):
            raise ValueError(
                f"{name} has the columns {format_values(self.names)}, "
                f"but had {format_values(expected_names)} before."
            )
        return NamedColumns(
            names=expected_names,
            columns=[self.columns[self.names.index(column_name)] for column_name in expected_names],
        )


NO_COLUMNS = NamedColumns(names=[], columns=[])


def read_single_column(data: TableLike, name: str) -> Column:
    """Return a vector, or the only column of a table."""
    if type(data) is np.ndarray and data.shape[1:] in ((), (1,)) and data.ndim:
        return data if data.ndim == 1 else data[:, 0]
    columns = NamedColumns.from_input(data, name).columns
    if len(columns) != 1:
        raise ValueError(f"{name} must be a single column, but has {len(columns)}.")
    return columns[0]
