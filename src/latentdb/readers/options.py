"""The options of one table, from Python values or the command line's spellings."""

import math
import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, get_args

import numpy as np

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.sources.frames import is_frame, is_scalar
from latentdb.readers.text.bins import check_bin
from latentdb.tables import Kind, Unlisted

FACTS = "facts"
"""In a setting given for each column, the name of the table that has no value column."""
MAX_ARITY = 16


def _is_name(given: Any) -> bool:
    return isinstance(given, str | Integral) and not isinstance(given, bool)


def _each_is(right: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def test(given: Any) -> bool:
        single = is_scalar(given) or isinstance(given, Mapping) or not np.iterable(given)
        return right(given) if single else all(map(right, given))

    return test


def _is_source(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or is_frame(given) or not is_scalar(given)


_are_names = _each_is(_is_name)
_FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ("keys", "value", "attributes", "columns"),
        (_are_names, "the name of a column, or a list of such"),
    ),
    **dict.fromkeys(("weight", "relation", "name"), (_is_name, "the name of one column")),
    **dict.fromkeys(
        ("header", "facts"),
        (lambda v: isinstance(v, Integral | np.bool_) and v in (0, 1), "true or false"),
    ),
    **dict.fromkeys(
        ("kind", "unlisted", "likelihood"),
        (lambda v: all(map(_is_name, each(v))), "a word, or a dict with one for each column"),
    ),
    "importance": (
        lambda v: all(isinstance(x, int | float) and 0 < x < math.inf for x in each(v)),
        "a positive number, or a dict with one for each column",
    ),
    "decimal": (lambda v: _is_name(v) and v in (".", ","), "a point or a comma"),
    "bin": (lambda v: isinstance(v, Mapping) or _are_names(v), "COLUMN=SIZE, or a dict of sizes"),
    "tables": (_are_names, "the name of a table, or a list of such"),
    "same": (_each_is(_are_names), "a list of keys, or a list of such lists"),
    "schema": (lambda v: isinstance(v, str | os.PathLike | Mapping), "a TOML file or a dict"),
    "types": (_is_source, "a file or frame of entity and type, observed or none"),
    "names": (lambda v: v is False or _is_source(v), "a file or frame of id and name, or none"),
}
"""For each option, a test of its form and that form in words."""


def check_forms(given: Mapping[str, Any], origin: str = "") -> None:
    for name, setting in given.items():
        right, form = _FORMS[name]
        if setting is not None and not right(setting):
            raise Error(f"{origin}{name} must be {form}; got {reprlib.repr(setting)}.")


@dataclass(frozen=True)
class ReadOptions:
    """None asks for the default. Once roles are settled, no column's role is left to a default."""

    header: bool | None = None
    decimal: str | None = None
    keys: list[str] | None = None
    value: list[str] | None = None
    attributes: list[str] | None = None
    facts: bool | None = None
    """Whether the rows are facts too, beside their attributes."""
    weight: str | None = None
    relation: str | None = None
    name: str | None = None
    """The column that holds each row's name or title, or none."""
    columns: list[str] = field(default_factory=list)
    bin: dict[str, str] = field(default_factory=dict)
    kind: Any = None
    """This and the rest hold one setting, or a mapping from value columns to settings."""
    unlisted: Any = None
    likelihood: Any = None
    importance: Any = None

    @classmethod
    def parse(cls, given: Mapping[str, Any], known: Collection[str] = ()) -> "ReadOptions":
        """`known` holds the columns, whose names may have commas."""
        given = {name: setting for name, setting in given.items() if setting is not None}
        for name in {"keys", "value", "attributes", "columns"} & set(given):
            given[name] = names(given[name], known)
        for name in {"weight", "relation", "name"} & set(given):
            given[name] = str(given[name])
        if "bin" in given:
            given["bin"] = _bins(given["bin"])
        for name, choices in (("kind", get_args(Kind)), ("unlisted", get_args(Unlisted))):
            for setting in each(given.get(name)):
                if setting not in choices:
                    raise Error(f"{name} cannot be {setting!r}; use one of {', '.join(choices)}.")
        return cls(**given)

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, as JSON values."""
        default = ReadOptions()
        pairs = ((option.name, getattr(self, option.name)) for option in fields(self))
        return {name: setting for name, setting in pairs if setting != getattr(default, name)}

    def mentioned(self) -> list[str]:
        """The columns that the options name."""
        lists = (self.keys, self.value, self.attributes, self.columns, self.bin)
        found = [name for group in lists for name in group or ()] + [self.weight, self.relation]
        return [name for name in found if name and name.lower() != "none"]

    def respelled(self, spell: Callable[[str], str | None]) -> "ReadOptions":
        """With each column as `spell` names it, and without those for which it gives None."""

        def several(group: list[str] | None) -> list[str] | None:
            if not group or (len(group) == 1 and group[0].lower() == "none"):
                return None if group is None else []
            return list(dict.fromkeys(filter(None, map(spell, group)))) or None

        def one(name: str | None) -> str | None:
            return name and ("none" if name.lower() == "none" else spell(name))

        return replace(
            self,
            keys=several(self.keys),
            value=several(self.value),
            attributes=several(self.attributes),
            columns=several(self.columns) or [],
            weight=one(self.weight),
            relation=one(self.relation),
            name=one(self.name),
            bin={own: size for name, size in self.bin.items() if (own := spell(name))},
        )

    def within(self, sheet: Sheet) -> "ReadOptions":
        """The part that concerns one of several sheets: it must have all the keys to take any."""
        keys = [key for key in self.keys or () if "." not in key]
        fits = all(column_of(key, sheet) for key in keys)
        own = self if fits else replace(self, keys=[k for k in self.keys or () if "." in k] or None)
        return own.respelled(lambda name: column_of(name, sheet))


def column_of(name: str, sheet: Sheet) -> str | None:
    """The sheet's column that COLUMN or TABLE.COLUMN names."""
    prefix = f"{sheet.name}.".casefold()
    short = name[len(prefix) :] if name.casefold().startswith(prefix) else name
    return find(name, sheet.columns) or find(short, sheet.columns)


def names(given: Any, known: Collection[str] = ()) -> list[str]:
    """From "a,b", or a list of such."""
    items = [given] if _is_name(given) else () if given is None else given
    found = []
    for item in map(str, items):
        pieces = item.split(",")
        while pieces:  # the longest run of pieces that names a known column, else one piece
            runs = range(len(pieces), 1, -1) if any("," in name for name in known) else ()
            size = next((n for n in runs if find(",".join(pieces[:n]), known)), 1)
            found.append(",".join(pieces[:size]).strip())
            del pieces[:size]
    return list(filter(None, found))


def each(setting: Any) -> list[Any]:
    if setting is None:
        return []
    return list(setting.values()) if isinstance(setting, Mapping) else [setting]


def setting_for(setting: Any, column: str | None) -> Any:
    """One table's part of a setting that may be given for each value column."""
    if isinstance(setting, Mapping):
        return setting.get(find(column or FACTS, setting))
    return setting


def _bins(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        pairs = [item.rpartition("=") for item in names(given)]
        if not all(column for column, _, _ in pairs):
            raise Error(f"Cannot bin by {given!r}; write COLUMN=SIZE, such as day=week or age=10.")
        given = {column: size for column, _, size in pairs}
    return {str(column).strip(): check_bin(column, size) for column, size in given.items()}


def groups(same: Any, known: Collection[str]) -> list[list[str]]:
    """From "a,b", ["a", "b"], or a list of either. "none" stands as a group of its own."""
    parts = [names(item, known) for item in ([same] if same is None or _is_name(same) else same)]
    none = [part for part in parts if [name.lower() for name in part] == ["none"]]
    loose = [part[0] for part in parts if len(part) == 1 and part not in none]
    return (
        [["none"]] * bool(none) + [part for part in parts if len(part) > 1] + [loose] * bool(loose)
    )
