"""Merge several readings of one thing into one record.

All fields follow one rule: a fault that any reading shows is kept, or else the readings are
refused because they must come from different times. Each field declares which of its values is
the fault. The result never depends on the order of the readings, or on how often one is repeated.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import structs

from preflight.model.record import Label, Record, declared

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class Conflict(Exception):
    """Two readings cannot both be true of one moment."""

    def __init__(self, first: object, second: object, what: str = "") -> None:
        self.values = sorted((first, second), key=str)
        # These two are filled in as the exception passes up through the records.
        self.what = what
        self.subject = ""

    def __str__(self) -> str:
        what = f"{self.what} of {self.subject}" if self.subject else self.what
        first, second = self.values
        return f"{what} is {first!s:.120} in one and {second!s:.120} in another"


class Merge:
    """How a field merges.

    `among` picks the readings that count. `combine` gets their values of the field, if at least
    two of them have one.
    """

    def __init__(
        self,
        combine: Callable[[list[Any]], Any],
        among: Callable[[Sequence[Any]], Sequence[Any]] | None = None,
    ) -> None:
        self.combine = combine
        self.among = among

    def merged_value(self, readings: Sequence[Any], field: str) -> Any:
        """Return the field's merged value, or None if no reading that counts has one."""
        values = []
        for reading in self.among(readings) if self.among else readings:
            value = getattr(reading, field)
            if value is not None:
                values.append(value)
        if not values:
            return None
        return values[0] if len(values) == 1 else self.combine(values)


def merge(readings: Sequence[R]) -> R:
    """Return one record that holds what all the readings hold. Raise `Conflict` if none can."""
    if len(readings) == 1:
        return readings[0]
    record = type(readings[0])
    rules = declared(record, Merge)
    merged = {}
    for field in record.__struct_fields__:
        try:
            merged[field] = rules.get(field, SAME).merged_value(readings, field)
        except Conflict as conflict:
            label = declared(record, Label).get(field) or f"the {field.replace('_', ' ')}"
            conflict.what = conflict.what or label
            raise
    return structs.replace(readings[0], **merged)


def same(values: list[T]) -> T:
    """Return the value that all share, or raise `Conflict`. Records are merged field by field."""
    if isinstance(values[0], Record):
        return merge(values)  # type: ignore[type-var]
    for value in values:
        if value != values[0]:
            raise Conflict(values[0], value)
    return values[0]


def _merge_without_blanks(parts: list[R]) -> R:
    """Merge the records, leaving out the blank ones, which would add nothing and take time."""
    blank = type(parts[0])()
    return merge([part for part in parts if part != blank] or [blank])


def each_key(combine: Callable[[list[Any]], Any]) -> Merge:
    """Return the rule for a mapping, in which the values of each key are combined."""

    def merge_mappings(mappings: list[dict[Any, Any]]) -> dict[Any, Any]:
        entries = [entry for mapping in mappings for entry in mapping.items()]
        return _combine_by_key(entries, combine)

    return Merge(merge_mappings)


def each_by(*key_fields: str) -> Merge:
    """Return the rule for a list of records, in which those with equal key fields are merged."""
    key_of = operator.attrgetter(*key_fields)

    def merge_lists(lists: list[list[Any]]) -> list[Any]:
        entries = [(key_of(record), record) for records in lists for record in records]
        return list(_combine_by_key(entries, merge).values())

    return Merge(merge_lists)


def _combine_by_key(
    entries: list[tuple[Any, Any]], combine: Callable[[list[Any]], Any]
) -> dict[Any, Any]:
    """Combine the values of each key. Shorter keys come first, so that 2 comes before 10."""
    groups = defaultdict(list)
    for key, value in entries:
        groups[key].append(value)
    merged = {}
    for key in sorted(groups, key=lambda key: (len(str(key)), str(key))):
        try:
            merged[key] = combine(groups[key])
        except Conflict as conflict:
            conflict.subject = conflict.subject or str(key)
            raise
    return merged


def union(lists: list[list[Any]]) -> list[Any]:
    """Return every item that any of the lists holds, sorted."""
    return sorted({item for items in lists for item in items})


def distinct(lists: list[list[Any]]) -> list[Any]:
    """Return the union of lists of records. They have no order, so they are sorted as text."""
    by_text = {str(item): item for items in lists for item in items}
    return [by_text[text] for text in sorted(by_text)]


def any_bit(words: list[int]) -> int:
    """Return the bitwise OR of the words."""
    return functools.reduce(operator.or_, words)


def longest(texts: list[str]) -> str:
    """Return the longest of several spellings. A tie never depends on their order."""
    return max(texts, key=lambda text: (len(text), text))


SAME = Merge(same)
SKIP_BLANKS = Merge(_merge_without_blanks)
LOWEST = Merge(min)
HIGHEST = Merge(max)
ALL = LOWEST  # for a flag that is true only if it is true in all readings
ANY = HIGHEST  # for a flag that is true if it is true in any reading
UNION = Merge(union)
DISTINCT = Merge(distinct)
LONGEST = Merge(longest)
