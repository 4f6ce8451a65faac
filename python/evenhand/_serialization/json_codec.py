"""Stored state as strict JSON. A value of a non-JSON type is an object with the key "$<type>"."""

import datetime
import json
import math
import operator
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand._serialization.schema import require
from evenhand._typing import Array

type Json = Any


#: The maximum size that a short text may imply, as a range or the shape of an array does.
_MAX_IMPLIED_SIZE = 2**20
_MAX_DECIMAL_EXPONENT = 1000
_ITEM_TYPES = {bool, int, float, str, bytes}


class _Codec(NamedTuple):
    value_type: type
    #: Converts a value to the arguments from which `build` restores it.
    to_arguments: Callable[[Any], list[object]]
    build: Callable[..., object]


def _create_text_codec(value_type: type, parse: Callable[[str], object] | None = None) -> _Codec:
    return _Codec(
        value_type=value_type, to_arguments=lambda value: [str(value)], build=parse or value_type
    )


def _build_array(dtype_name: str, shape: list[int], items: list[object]) -> Array:
    require(type(shape) is list and type(items) is list, "an array's shape and items must be lists")
    dtype = np.dtype(dtype_name)
    require(dtype.kind in "biufmMOSU", f"an array cannot have the dtype {dtype_name!r}")
    max_size = max(len(items), _MAX_IMPLIED_SIZE)
    is_bounded = dtype.itemsize * len(items) <= 16 * max_size and max(shape, default=0) <= max_size
    require(is_bounded, f"an array of shape {shape} and dtype {dtype_name!r} is too large")
    if dtype.kind == "O":
        return np.fromiter(items, object, len(items)).reshape(shape)
    require(set(map(type, items)) <= _ITEM_TYPES, f"an array of {dtype_name!r} must hold scalars")
    with np.errstate(all="raise"):
        return np.array(items, dtype).reshape(shape)


def _build_range(start: int, stop: int, step: int) -> range:
    values = range(start, stop, step)
    require(len(values) <= _MAX_IMPLIED_SIZE, f"{values} is too long")
    return values


def _build_fraction(numerator: int, denominator: int) -> Fraction:
    return Fraction(operator.index(numerator), operator.index(denominator))


def _parse_decimal(text: str) -> Decimal:
    value = Decimal(text)
    require(abs(value.adjusted()) <= _MAX_DECIMAL_EXPONENT, f"the decimal {text!r} is out of range")
    return value


def _encode_array(array: Array) -> list[object]:
    items = array.view(np.int64) if array.dtype.kind in "mM" else array
    return [array.dtype.str, list(array.shape), items.ravel().tolist()]


def _get_time_zone_name(timestamp: datetime.datetime) -> str | None:
    return getattr(timestamp.tzinfo, "key", None) or getattr(timestamp.tzinfo, "zone", None)


def _build_timestamp(text: str, time_zone: str | None, unit: str) -> pd.Timestamp:
    timestamp = pd.Timestamp(text).as_unit(unit)
    return timestamp.tz_convert(time_zone) if time_zone else timestamp


def _build_datetime(text: str, time_zone: str | None) -> datetime.datetime:
    timestamp = datetime.datetime.fromisoformat(text)
    return timestamp.astimezone(zoneinfo.ZoneInfo(time_zone)) if time_zone else timestamp


def _build_random_state(*state: Any) -> np.random.RandomState:
    _, key, position, *_ = state
    require(0 <= position <= len(key), "a RandomState's position must be within its key")
    random_state = np.random.RandomState()
    random_state.set_state(state)
    return random_state


#: Subclasses precede their bases. A text can refer only to these types, so loading runs no code.
_CODECS = {
    "array": _Codec(value_type=np.ndarray, to_arguments=_encode_array, build=_build_array),
    "scalar": _Codec(
        value_type=np.generic,
        to_arguments=lambda value: [np.asarray(value)],
        build=lambda array: array[()],
    ),
    "float": _Codec(
        value_type=float,
        to_arguments=lambda value: ["-" * np.signbit(value).item() + str(abs(value))],
        build=float,
    ),
    "tuple": _Codec(value_type=tuple, to_arguments=list, build=lambda *items: items),
    "set": _Codec(
        value_type=set,
        to_arguments=lambda items: sorted(items, key=repr),
        build=lambda *items: set(items),
    ),
    "range": _Codec(
        value_type=range,
        to_arguments=lambda value: [value.start, value.stop, value.step],
        build=_build_range,
    ),
    "dict": _Codec(
        value_type=dict, to_arguments=lambda value: [[*map(list, value.items())]], build=dict
    ),
    "bytes": _Codec(
        value_type=bytes, to_arguments=lambda value: [value.hex()], build=bytes.fromhex
    ),
    "decimal": _create_text_codec(Decimal, _parse_decimal),
    "fraction": _Codec(
        value_type=Fraction,
        to_arguments=lambda value: [*value.as_integer_ratio()],
        build=_build_fraction,
    ),
    "uuid": _create_text_codec(uuid.UUID),
    "timestamp": _Codec(
        value_type=pd.Timestamp,
        to_arguments=lambda value: [value.isoformat(), _get_time_zone_name(value), value.unit],
        build=_build_timestamp,
    ),
    "datetime": _Codec(
        value_type=datetime.datetime,
        to_arguments=lambda value: [value.isoformat(), _get_time_zone_name(value)],
        build=_build_datetime,
    ),
    "date": _create_text_codec(datetime.date, datetime.date.fromisoformat),
    "time": _create_text_codec(datetime.time, datetime.time.fromisoformat),
    "duration": _Codec(
        value_type=pd.Timedelta,
        to_arguments=lambda duration: [duration.to_timedelta64()],
        build=pd.Timedelta,
    ),
    "timedelta": _Codec(
        value_type=datetime.timedelta,
        to_arguments=lambda duration: [duration.days, duration.seconds, duration.microseconds],
        build=datetime.timedelta,
    ),
    "interval": _Codec(
        value_type=pd.Interval,
        to_arguments=lambda interval: [interval.left, interval.right, interval.closed],
        build=pd.Interval,
    ),
    "period": _Codec(
        value_type=pd.Period,
        to_arguments=lambda period: [str(period), period.freqstr],
        build=pd.Period,
    ),
    "index": _Codec(
        value_type=pd.Index, to_arguments=lambda index: [index.tolist()], build=pd.Index
    ),
    "random": _Codec(
        value_type=np.random.RandomState,
        to_arguments=lambda random_state: [*random_state.get_state()],
        build=_build_random_state,
    ),
}
_MODEL_TAG = "model"


def encode_value(value: object, models: Mapping[int, str]) -> Json:
    """Return `value` in JSON types. `models` maps the id of each excluded object to its name."""
    value_type = type(value)
    if value is None or value_type in (str, int, bool):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if id(value) in models:
        return {f"${_MODEL_TAG}": [models[id(value)]]}
    if isinstance(value, list):
        return [encode_value(item, models) for item in value]
    if isinstance(value, dict) and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: encode_value(item, models) for key, item in value.items()}
    for name, codec in _CODECS.items():
        if isinstance(value, codec.value_type):
            return {f"${name}": encode_value(codec.to_arguments(value), models)}
    raise TypeError(f"to_json cannot store {value!r} of type {value_type.__name__}. Use pickle.")


def dumps(value: object, models: Mapping[int, str]) -> str:
    return json.dumps(encode_value(value, models), allow_nan=False)


def loads(text: str | bytes, get_model: Callable[[str], object]) -> Json:
    """Parse `text`. `get_model` returns each excluded object, given its name."""

    def decode_object(entry: dict[str, Json]) -> object:
        key = next(iter(entry), "")
        if key[:1] != "$":
            return entry
        require(len(entry) == 1 and type(entry[key]) is list, f"{key} must hold only a list")
        return (get_model if key == f"${_MODEL_TAG}" else _CODECS[key[1:]].build)(*entry[key])

    return json.loads(text, object_hook=decode_object)
