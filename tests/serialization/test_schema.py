"""Stored keys are independent of the names of fields and attributes."""

from typing import Annotated, ClassVar, NamedTuple

import pytest
from evenhand._serialization.migrations import FORMAT
from evenhand._serialization.mixins import VersionedPickleMixin
from evenhand._serialization.schema import SavedKey, dump_record, load_record


class Limits(NamedTuple):
    min_batch_size: Annotated[int, SavedKey("fewest_rows")]
    is_strict: bool = False


class Holder(VersionedPickleMixin):
    _saved_keys: ClassVar = {"_column_ids": "_ids"}


def test_saved_key_replaces_the_field_name():
    limits = Limits(min_batch_size=20, is_strict=True)
    assert dump_record(limits) == {"fewest_rows": 20, "is_strict": True}
    assert load_record(Limits, {"is_strict": True, "fewest_rows": 20}) == limits


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"min_batch_size": 20, "is_strict": True}, "unknown keys .'min_batch_size'"),
        ({"fewest_rows": 20}, "missing the keys .'is_strict'"),
        ({"fewest_rows": "20", "is_strict": True}, "fewest_rows has the unexpected type str"),
    ],
)
def test_loading_raises_for_unknown_missing_or_mistyped_key(state, message):
    with pytest.raises(ValueError, match=message):
        load_record(Limits, state)


def test_saved_keys_replace_the_attribute_names():
    state = {"_ids": [3], "_format": FORMAT}
    holder = Holder()
    holder.__setstate__(state)
    assert vars(holder) == {"_column_ids": [3]}
    assert holder.__getstate__() == state
