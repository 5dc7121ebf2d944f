"""The options of one table, from Python values or the command line's spellings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_args

from latentdb.errors import Error
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.text.bins import check_bin
from latentdb.tables import Kind, Unlisted

FACTS = "facts"
"""In a setting given for each column, the name of the table that has no value column."""
MAX_ARITY = 16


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
        if given.get("decimal") not in (None, ".", ","):
            raise Error(f"decimal cannot be {given['decimal']!r}; use a point or a comma.")
        if given.get("header") not in (None, True, False):
            raise Error(f"header cannot be {given['header']!r}; use true or false.")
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
    items = [given] if isinstance(given, str | int) else given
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
    parts = [names(item, known) for item in ([same] if isinstance(same, str) else same or ())]
    none = [part for part in parts if [name.lower() for name in part] == ["none"]]
    loose = [part[0] for part in parts if len(part) == 1 and part not in none]
    return (
        [["none"]] * bool(none) + [part for part in parts if len(part) > 1] + [loose] * bool(loose)
    )
