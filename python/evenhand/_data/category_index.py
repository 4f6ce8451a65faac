"""The category merge (`index_categories`) and the category look-up (`find_category_indices`).

Both match values by their normalized form, across any number of partitions or batches.
"""

import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import NamedTuple

from evenhand._data.category_values import (
    MISSING_CODE,
    TooManyCategoriesError,
    is_fractional,
    normalize_category,
    strip_padding,
)
from evenhand._typing import Category

#: A column with more non-integer values holds probabilities or measurements, not groups.
MAX_FRACTIONAL_GROUPS = 20
_WORD_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")


class CategoryIndex(NamedTuple):
    #: Distinct, sorted by their normalized form, and each in its first spelling, stripped.
    categories: list[Category]
    #: For each input value, its index in `categories`, or MISSING for None.
    codes: list[int]


def index_categories(values: Sequence[Category], name: str, limit: int) -> CategoryIndex:
    """Match `values` by their normalized form. Raise as `collect_categories` does."""
    keys = [*map(normalize_category, values)]
    categories = collect_categories(keys, name, limit)
    code_by_key = {key: code for code, key in enumerate(categories)}
    codes = [code_by_key.get(key, MISSING_CODE) for key in keys]
    if keys != list(values):
        categories = _restore_spellings(categories, values, keys)
    return CategoryIndex(categories=categories, codes=codes)


def index_groups(values: Sequence[Category], name: str, limit: int) -> CategoryIndex:
    """As `index_categories`, but raise ValueError if a column is continuous."""
    index = index_categories(values, name, limit)
    if len(index.categories) <= MAX_FRACTIONAL_GROUPS:
        return index
    for column in zip(*map(_split_columns, index.categories), strict=False):
        if sum(map(is_fractional, set(column))) > MAX_FRACTIONAL_GROUPS:
            raise ValueError(
                f"{name} has more than {MAX_FRACTIONAL_GROUPS} distinct non-integer values, so it "
                "holds probabilities or measurements, and each value would be a group. Bin the "
                "values, as pandas.cut does. If they are codes, convert them to strings."
            )
    return index


def sort_categories(values: Sequence[Category]) -> list[Category]:
    """Return the distinct `values`, without None, in the order of their normalized form."""
    present = [value for value in dict.fromkeys(values) if value is not None]
    codes = index_categories(present, "X", len(present)).codes
    return [present[index] for index in sorted(range(len(present)), key=codes.__getitem__)]


def collect_categories(values: Iterable[Category], name: str, limit: int) -> list[Category]:
    """Return the distinct normalized `values`, sorted and without None.

    Raise ValueError, which names the input `name`, for more than `limit` or for near-duplicates.
    """
    categories = [value for value in dict.fromkeys(values) if value is not None]
    if len(categories) > limit:
        raise TooManyCategoriesError(name, limit)
    check_spellings(categories, name)
    try:
        return sorted(categories)  # type: ignore[type-var]
    except TypeError:
        return sorted(categories, key=_get_mixed_type_sort_key)


def _get_mixed_type_sort_key(value: Category) -> tuple[int, object]:
    if isinstance(value, tuple):
        return 2, [_get_mixed_type_sort_key(part) for part in value]
    return (0, value) if isinstance(value, Number) else (1, str(value))


def check_spellings(values: Sequence[Category], name: str) -> None:
    """Raise ValueError for normalized `values` that differ only in case or punctuation.

    Either merging them or keeping them separate would be a guess.
    """
    spelling_by_key: dict[tuple[int, str], Category] = {}
    for value in values:
        if type(value) is int:
            continue
        for column_index, part in enumerate(_split_columns(value)):
            if isinstance(part, str | bytes):
                text = part if isinstance(part, str) else part.decode(errors="surrogateescape")
                folded_text = _WORD_SEPARATORS.sub(" ", text.casefold()).rstrip(".,; ") or text
                if (
                    first_spelling := spelling_by_key.setdefault((column_index, folded_text), part)
                ) != part:
                    raise ValueError(
                        f"{name} has both {first_spelling!r} and {part!r}, which differ only in "
                        "case or punctuation. Use one spelling if they are the same category, "
                        "and more distinct names if they are not."
                    )


def find_category_indices(values: Sequence[Category], categories: Sequence[Category]) -> list[int]:
    """Return the index of each value in `categories`, or MISSING_CODE if it has none.

    An exact match takes precedence over a match of the normalized forms.
    """
    if len(values) == 1 and values[0] in categories:  # Faster than building a dict for one row.
        return [categories.index(values[0])]
    index_by_value = {category: index for index, category in enumerate(categories)}
    indices = [index_by_value.get(value, MISSING_CODE) for value in values]
    if MISSING_CODE not in indices:
        return indices
    index_by_key = {normalize_category(value): index for value, index in index_by_value.items()}
    return [
        index_by_key.get(normalize_category(value), MISSING_CODE)
        if index == MISSING_CODE
        else index
        for value, index in zip(values, indices, strict=True)
    ]


def _split_columns(value: Category) -> tuple[Category, ...]:
    return value if type(value) is tuple else (value,)


def _restore_spellings(
    categories: list[Category], values: Sequence[Category], keys: list[Category]
) -> list[Category]:
    """In a combination of columns, one column's value has one spelling in all combinations."""
    spellings: dict[tuple[int, Category], Category] = {}
    for value, key in zip(values, keys, strict=True):
        for column_key, part in zip(
            enumerate(_split_columns(key)), _split_columns(value), strict=True
        ):
            if type(part) is str:
                spellings.setdefault(column_key, strip_padding(part))

    def restore_category(key: Category) -> Category:
        parts = [spellings.get(item, item[1]) for item in enumerate(_split_columns(key))]
        return tuple(parts) if type(key) is tuple else parts[0]

    return [*map(restore_category, categories)]
