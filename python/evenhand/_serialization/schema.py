"""Nested NamedTuples as dicts, so that a saved model refers to no private class.

A field is stored under its name, unless it declares a `SavedKey`. Unknown and missing keys are
errors, so a field that is renamed without one cannot load silently.

Loading checks every value against its field's annotation. A record whose fields must also agree
with each other defines ``check_invariants``, which loading calls.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import (
    Any,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

#: Dicts, lists, tuples, NumPy arrays and scalars, and the caller's objects.
type State = dict[str, Any]

_SCALAR_TYPES: dict[object, type | tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: Integral,
    float: Real,
    str: str,
}


@dataclass(frozen=True)
class SavedKey:
    """The stored key of a field: ``min_batch_size: Annotated[int, SavedKey("fewest_rows")]``."""

    key: str


class _StoredField(NamedTuple):
    name: str
    annotation: object


@cache
def _get_stored_fields(record_type: type) -> dict[str, _StoredField]:
    """Return the fields of `record_type` in order, by their stored keys."""
    annotations = get_type_hints(record_type)
    fields = {}
    for name, annotated in get_type_hints(record_type, include_extras=True).items():
        metadata = getattr(annotated, "__metadata__", ())
        key = next((item.key for item in metadata if isinstance(item, SavedKey)), name)
        assert key not in fields, f"{record_type.__name__} has two fields with the key {key!r}"
        fields[key] = _StoredField(name=name, annotation=annotations[name])
    return fields


def _is_record(annotation: object) -> bool:
    is_tuple = isinstance(annotation, type) and issubclass(annotation, tuple)
    return is_tuple and hasattr(annotation, "_fields")


def dump_record(value: object) -> object:
    """Return `value` with each record replaced by a dict from stored key to field value."""
    value_type: type = type(value)
    if _is_record(value_type):
        fields = _get_stored_fields(value_type)
        return {key: dump_record(getattr(value, field.name)) for key, field in fields.items()}
    if type(value) is list and value and _is_record(type(value[0])):
        return [dump_record(item) for item in value]
    return value


def load_record(annotation: Any, value: Any, path: str = "_fit") -> Any:
    """Invert `dump_record`. Raise ValueError if `value`, at `path`, does not match `annotation`."""
    annotation = _resolve_alias(annotation)
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Union:
        present_type, none_type = arguments
        assert none_type is type(None), "a stored union must be optional"
        return None if value is None else load_record(present_type, value, path)
    if _is_record(annotation):
        return _build_record(annotation, value, path)
    if origin is Literal:
        _check_type(value, str, path)
        require(value in arguments, f"{path} must be one of {arguments}; got {value!r}")
    elif origin is np.ndarray:
        _check_array(value, get_args(arguments[1])[0], path)
    elif origin is Hashable:
        hash(value)
    elif origin in _SCALAR_TYPES:
        _check_type(value, _SCALAR_TYPES[origin], path)
        require(origin is bool or type(value) is not bool, f"{path} must not be a boolean")
    elif origin in (list, tuple, dict):
        _check_type(value, origin, path)
        return _load_items(origin, arguments, value, path)
    return value


def _resolve_alias(annotation: Any) -> Any:
    """Return the target of a `type` alias, such as NumPy's generic `NDArray`."""
    while isinstance(alias := get_origin(annotation) or annotation, TypeAliasType):
        arguments = get_args(annotation)
        annotation = alias.__value__[arguments] if arguments else alias.__value__
    return annotation


def _build_record(record_type: Any, value: Any, path: str) -> Any:
    _check_type(value, dict, path)
    fields = _get_stored_fields(record_type)
    unknown_keys = value.keys() - fields.keys()
    require(not unknown_keys, f"{path} has the unknown keys {sorted(unknown_keys, key=repr)}")
    missing_keys = fields.keys() - value.keys()
    require(not missing_keys, f"{path} is missing the keys {sorted(missing_keys)}")
    field_values = {
        field.name: load_record(field.annotation, value[key], f"{path}.{key}")
        for key, field in fields.items()
    }
    record = record_type(**field_values)
    if hasattr(record, "check_invariants"):
        try:
            record.check_invariants()
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return record


def _load_items(origin: type, arguments: tuple[Any, ...], value: Any, path: str) -> Any:
    if origin is dict:
        key_type, item_type = arguments
        return {
            load_record(key_type, key, path): load_record(item_type, item, f"{path}[{key!r}]")
            for key, item in value.items()
        }
    is_homogeneous = origin is list or arguments[-1] is Ellipsis
    item_types = arguments[:1] * len(value) if is_homogeneous else arguments
    require(len(item_types) == len(value), f"{path} must have {len(item_types)} items")
    return origin(
        load_record(item_type, item, f"{path}[]")
        for item_type, item in zip(item_types, value, strict=True)
    )


def _check_type(value: object, expected_type: type | tuple[type, ...], path: str) -> None:
    if not isinstance(value, expected_type):
        raise ValueError(f"{path} has the unexpected type {type(value).__name__}")


def _check_array(value: Any, scalar_type: Any, path: str) -> None:
    _check_type(value, np.ndarray, path)
    if scalar_type is not Any and value.dtype != scalar_type:
        raise ValueError(f"{path} must have dtype {np.dtype(scalar_type)}; got {value.dtype}")


def require(condition: object, message: str) -> None:
    """Raise ValueError with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)
