"""The chain of migrations, each of which converts stored state to the next format.

A migration reads and writes stored keys, never field names, so it is unaffected by renaming.
"""

from collections.abc import Callable

from evenhand._serialization.migrations import format_1_to_2, format_2_to_3
from evenhand._serialization.schema import State, require

#: In order, starting from format 1. Each takes the public class name and the state.
_MIGRATIONS: list[Callable[[str, State], State]] = [format_1_to_2.migrate, format_2_to_3.migrate]

#: The current format. A change to a released format appends a migration.
FORMAT = len(_MIGRATIONS) + 1


def migrate_state(class_name: str, state: State, stored_format: int) -> State:
    """Convert `state` from `stored_format` to the current format."""
    if stored_format > FORMAT:
        raise ValueError(f"This {class_name} was saved by a newer evenhand. Upgrade to load it.")
    require(stored_format >= 1, f"_format must be at least 1; got {stored_format!r}")
    for migrate in _MIGRATIONS[stored_format - 1 :]:
        state = migrate(class_name, state)
    return state
