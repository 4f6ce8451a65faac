"""Converting `row_ids` to the keys from which each row's random draws are derived."""

import uuid
from numbers import Number

import numpy as np
from numpy.typing import NDArray

from evenhand import _evenhand as core
from evenhand._data.adapters import get_adapter
from evenhand._data.category_values import check_category_parameter
from evenhand._typing import Column


def compute_row_keys(ids: Column) -> NDArray[np.uint64]:
    """Return a key for each of `ids`, independent of the container."""
    keys = np.empty(len(ids), np.uint64)
    text = get_adapter(ids).export_arrow_strings(ids)
    if text is not None and len(keys) and core.hash_text_ids(text, keys):
        return keys
    array = get_adapter(ids).to_lossless_array(ids)
    if array.dtype.kind in "iu" and (array.dtype.kind == "i" or array.max(initial=0) < 2**63):
        keys.view(np.int64)[:] = array
    else:
        core.hash_ids(np.require(array, object, "A"), _normalize_id, keys)
    return keys


def _normalize_id(value: object) -> int | str:
    """Return an id as a 64-bit integer if it is one, and otherwise as a string."""
    value = check_category_parameter(value, "Each of row_ids")
    if isinstance(value, bytes):
        value = _decode_id(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError("row_ids has a missing value. Every row needs an id.")
    if isinstance(value, Number) and value % 1 == 0:  # type: ignore[operator]
        integer = int(value)  # type: ignore[call-overload]
        return integer if -(2**63) <= integer < 2**63 else str(integer)
    return str(value).encode(errors="backslashreplace").decode()


def _decode_id(value: bytes) -> str:
    """Return the text that `value` encodes. Sixteen bytes that are not text are a UUID."""
    if len(value) == 16 and not value.decode(errors="surrogateescape").strip().isprintable():
        return str(uuid.UUID(bytes=value))
    return value.decode(errors="backslashreplace")
