"""Running on the partitions of Dask collections. Dask is imported on first use."""

from evenhand._data.dask_backend.collections import get_meta, is_lazy, select_columns
from evenhand._data.dask_backend.mapping import map_partitions
from evenhand._data.dask_backend.reduction import LazyPartitions

__all__ = ["LazyPartitions", "get_meta", "is_lazy", "map_partitions", "select_columns"]
