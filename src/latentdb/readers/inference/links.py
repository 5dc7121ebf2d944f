"""Which columns name the same things."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.readers.options import column_of
from latentdb.readers.parts import Part
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import DATE_LIKE

Place = tuple[str, str]
"""A sheet's name and a column's, case-folded."""


@dataclass(frozen=True, eq=False)
class Key:
    """A column of labels: a key, or the classes of a value."""

    part: Part
    column: str

    @property
    def text(self) -> Text:
        return self.part.texts[self.column]

    @cached_property
    def place(self) -> Place:
        return self.part.sheet.name.casefold(), self.column.casefold()

    @property
    def bin(self) -> str | None:
        return self.part.options.bin.get(self.column)

    @property
    def is_class(self) -> bool:
        return self.column not in self.part.keys

    @property
    def is_settled(self) -> bool:
        """Whether it is a table's own key or refers to one, so that foreign keys alone link it."""
        sheet = self.part.sheet
        return self.column in sheet.references or (self.column,) == sheet.primary

    @property
    def is_relation(self) -> bool:
        return self.column == self.part.options.relation

    @property
    def is_entity(self) -> bool:
        """A subject, an object, or an argument of a table with mixed arities."""
        if self.is_relation or self.is_class or self.bin or self.is_date:
            return False
        return self.column.casefold() in ("subject", "object") or self.part.padded

    @cached_property
    def is_date(self) -> bool:
        return any(map(DATE_LIKE.fullmatch, self.text.filled[:1].to_pylist()))

    @cached_property
    def is_text(self) -> bool:
        return not (self.text.numeric or self.is_date)

    @cached_property
    def noun(self) -> object:
        """What the column is called: `user_id`, and `id` in `users`, are both called user."""
        name = re.sub(r"[\W_]", "", self.column.casefold())
        if name == "id":
            return re.sub(r"[\W_]|s$", "", self.place[0])
        return (
            self.place
            if re.fullmatch(r"(column|axis)\d+|rownumber|index", name)
            else name.removesuffix("id")
        )


def shared(first: Text, second: Text) -> int:
    """The number of labels in both."""
    small, large = sorted((first.canonical, second.canonical), key=len)
    return pc.is_in(large, small.filter(pc.not_equal(small, ""))).true_count


def mostly_shared(first: Text, second: Text) -> bool:
    return 2 * shared(first, second) > min(len(first.filled), len(second.filled))


def _alike(a: Key, b: Key) -> bool:
    if a.is_relation != b.is_relation or a.bin != b.bin:
        return False
    if a.is_settled and b.is_settled:
        return False
    if a.noun != b.noun:
        if not (a.is_text and b.is_text):
            return False
        # Classes compete with every label of their domain, so they join only a similar one.
        for own, other in ((a, b), (b, a)):
            size = len(own.text.filled)
            if own.is_class and not size / 2 < len(other.text.filled) <= 10 * size:
                return False
    return mostly_shared(a.text, b.text)


def _named(group: list[str], keys: Sequence[Key]) -> list[Key]:
    found: list[Key] = []
    for name in group:
        if not (own := [key for key in keys if column_of(name, key.part.sheet) == key.column]):
            choices = ", ".join(dict.fromkeys(key.column for key in keys))
            raise Error(f"same names {name!r}, which is not a key; choose among {choices}.")
        found += own
    if len(found) < 2:
        raise Error(
            f"same needs two keys or more, as in --same sender,receiver; it has {group[0]!r}."
        )
    if len({key.bin for key in found}) > 1:
        raise Error(f"The keys {', '.join(group)} are binned differently; give them one bin.")
    return found


def _declared(parts: Sequence[Part], keys: Sequence[Key]) -> Iterator[list[Place]]:
    for part in parts:
        name = part.sheet.name.casefold()
        for foreign in part.sheet.foreign:
            for column, other in zip(foreign.columns, foreign.to, strict=True):
                if column not in part.options.bin:
                    yield [(name, column.casefold()), (foreign.table.casefold(), other.casefold())]
        yield [key.place for key in keys if key.part is part and key.is_entity]


def link(parts: Sequence[Part], same: list[list[str]]) -> tuple[list[list[Key]], list[str]]:
    """The keys of each domain, and remarks. Keys come before classes."""
    keys = [Key(part, column) for part in parts for column in part.texts]
    keys.sort(key=lambda key: key.is_class)
    leaders: dict[Place, Place] = {}

    def leader(place: Place) -> Place:
        return leader(leaders[place]) if place in leaders else place

    def unite(places: Sequence[Place]) -> None:
        for place in places[1:]:
            if leader(place) != leader(places[0]):
                leaders[leader(place)] = leader(places[0])

    def apart() -> Iterator[tuple[Key, Key]]:
        return ((a, b) for a, b in combinations(keys, 2) if leader(a.place) != leader(b.place))

    for group in same:
        if group != ["none"]:
            unite([key.place for key in _named(group, keys)])
    remarks = []
    if ["none"] not in same:
        for places in _declared(parts, keys):
            unite(places)
        for a, b in apart():
            if _alike(a, b):
                unite([a.place, b.place])
        remarks = _overlaps([(a, b) for a, b in apart() if a.part is b.part])
    groups: dict[Place, list[Key]] = {}
    for key in keys:
        groups.setdefault(leader(key.place), []).append(key)
    return list(groups.values()), remarks


def _undecided(key: Key) -> bool:
    declared = key.text.declared or key.column in key.part.sheet.references
    return key.text.numeric and not (declared or key.is_class or key.is_relation or key.bin)


def _overlaps(pairs: list[tuple[Key, Key]]) -> list[str]:
    """A remark on the two numbered keys of one table that are most alike."""

    def likeness(pair: tuple[Key, Key]) -> float:
        return shared(pair[0].text, pair[1].text) / max(len(key.text.filled) for key in pair)

    pairs = [(a, b) for a, b in pairs if _undecided(a) and _undecided(b)]
    if not (pairs := [(a, b) for a, b in pairs if mostly_shared(a.text, b.text)]):
        return []
    a, b = max(pairs, key=likeness)
    return [
        f"{a.column} and {b.column} share numbers, but count as different things; "
        f"if they name the same, give --same {a.column},{b.column}."
    ]
