"""Primary and foreign keys that the source does not declare, found from names and values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from latentdb.readers.inference.ambiguity import SHORT, is_in_doubt, later_key
from latentdb.readers.inference.attributes import is_informative
from latentdb.readers.inference.names import ENDS, GRAPH, VALUES, called, is_identifier
from latentdb.readers.options import ReadOptions, column_of
from latentdb.readers.sheet import Sheet, find
from latentdb.readers.text.column import Text, unite
from latentdb.readers.text.numbers import is_blank, plain_numbers
from latentdb.readers.text.words import OF_A_KEY, noun_of, words
from latentdb.tables import CellIndex, ForeignKey

_WIDEST = 4
"""The most columns that a primary key is looked for in."""
_INCLUDED = 0.9
"""The share of a column's labels that a key must hold, where the names do not tie the two."""
_UPWARD = {"parent", "manager", "boss", "supervisor", "mentor", "mother", "father"}
_UPWARD |= {"reports", "managed", "referred", "replaced", "superseded"}
"""Words of a column that names another row of its own table."""
_PEOPLE = {"user", "person", "member", "employee", "staff"}
_ACTORS = {"by", "author", "owner", "creator", "editor", "reviewer", "assignee", "buyer", "seller"}
_ACTORS |= {"sender", "receiver", "recipient", "friend", "follower", "followee"}
"""Words of a column that names one of the people by what they do."""


def _is_own_id(sheet: Sheet, name: str) -> bool:
    """Whether the column is called after its table, or just `id`."""
    table = noun_of(sheet.name)
    return name.casefold() == "id" or (bool(table) and noun_of(name) == table)


def row_key(sheet: Sheet, free: Sequence[str]) -> str | None:
    """The column that names each row of a wide table: an id, the first, or else one of codes."""

    def counts_up(name: str) -> bool:
        steps = np.diff(plain_numbers(sheet.text(name).labels)[sheet.text(name).codes])
        return bool((steps > 0).all() or (steps < 0).all())

    ids = [name for name in free if is_identifier(name) or not noun_of(name)]
    for name in dict.fromkeys([*filter(ids.__contains__, free[:1]), *ids, *free[:1]]):
        if sheet.never_repeats(name):
            text = sheet.text(name)
            if name in ids or (counts_up(name) if text.numeric else not text.is_prose):
                return name
    return later_key(sheet, free)


def _single_key(sheet: Sheet, options: ReadOptions) -> str | None:
    """That of a table beside others. In a short table, a column may lack repeats by chance."""
    if options.keys is not None:
        key = column_of(options.keys[0], sheet) if len(options.keys) == 1 else None
        return key if key and sheet.never_repeats(key) else None
    taken = {column_of(name, sheet) for name in options.mentioned()}
    free = [name for name in sheet.columns if name not in taken]
    if not free or options.value or options.relation:
        return None
    own = [n for n in free if _is_own_id(sheet, n) and (is_identifier(n) or n == free[0])]
    if len(called(free, GRAPH)) < 2 and (
        key := next((n for n in own if sheet.never_repeats(n)), None)
    ):
        return key
    if len(free) < 2 or called(free, GRAPH):
        return None
    if not sheet.never_repeats(free[0], gaps=True):
        # In a table of links, one end may lack repeats.
        links = len(free) == 2 or called(free, VALUES)
        return None if links else later_key(sheet, [n for n in free if not is_identifier(n)])
    if len(sheet) >= SHORT or not {"name", "title"}.isdisjoint(words(free[1])):
        return free[0]
    describes = is_informative(sheet, free[1]) if len(free) == 2 else not called(free, VALUES)
    return free[0] if describes else None


def _included(text: Text, key: Text) -> float:
    """The share of the column's labels that the key holds."""
    labels = text.canonical.unique()
    labels = labels.take(np.arange(0, len(labels), 1 + len(labels) // 2000))
    found = pc.is_in(labels, key.canonical.filter(pc.is_in(key.canonical, labels)))
    known = (np.asarray(found) | ~is_blank(labels)) & np.asarray(pc.not_equal(labels, ""))
    return float(np.asarray(found)[known].mean()) if known.any() else 0.0


def _naming(column: str, parent: Sheet, key: str) -> int:
    """2 if the column is called as the key or its table is, 1 if it ends so, as `home_team_id`."""
    noun, things = noun_of(column), {noun_of(parent.name), noun_of(key)} - {""}
    if noun in things:
        return 2
    own = words(column)
    if things & _PEOPLE and set(own) & _ACTORS and own[-1] in ("by", *OF_A_KEY):
        return int(_UPWARD.isdisjoint(own))
    keyed = bool(own) and (own[-1] in OF_A_KEY or own[-1].endswith(("id", "key")))
    marked = keyed or (bool(own) and own[0] in (*ENDS, "home", "away"))
    tails = {noun_of(" ".join(own[at:])) for at in range(1, len(own))}
    return int(marked and not tails.isdisjoint(things))


def _reference(sheet: Sheet, name: str, keys: Sequence[tuple[Sheet, str]]) -> ForeignKey | None:
    """Numbers fit many keys, so they need a name that ties them to one. Text needs no name."""
    fitting = {}
    for parent, key in keys:
        naming = _naming(name, parent, key)
        spelled = isinstance(sheet.columns[name], Text) and sheet.text(name).is_words
        if parent is sheet or not (naming or (spelled and (key,) == parent.primary)):
            continue
        if (name,) == sheet.primary and (
            _is_own_id(sheet, name) or _seniority(sheet, name) >= _seniority(parent, key)
        ):
            continue
        text, theirs = sheet.text(name), parent.text(key)
        share = _included(text, theirs)
        # A few letters, such as M and F, are among many keys by chance.
        telling = text.mean_length > 2 or 10 * len(text.filled) > len(theirs.filled)
        if share > 0.5 if naming else share >= _INCLUDED and telling:
            own = (key,) == parent.primary
            fitting[naming, own, share, _seniority(parent, key)] = parent.name, (key,)
    return ForeignKey((name,), *fitting[max(fitting)]) if fitting else None


def _seniority(sheet: Sheet, key: str) -> tuple[bool, int, str]:
    """Of two tables with one key, the greater by this is the parent."""
    return _is_own_id(sheet, key), len(sheet), sheet.name


def _with_references(sheet: Sheet, keys: Sequence[tuple[Sheet, str]]) -> Sheet:
    names = (name for name in sheet.columns if not sheet.has_fractions(name))
    found = list(filter(None, (_reference(sheet, name, keys) for name in names)))
    primary = {(p.name, p.primary) for p, _ in keys}
    direct = {key.table for key in found if (key.table, key.to) in primary}
    kept = (key for key in found if (key.table, key.to) in primary or key.table not in direct)
    return replace(sheet, foreign=tuple(kept))


def _keys(sheets: Sequence[Sheet]) -> Iterator[tuple[Sheet, str]]:
    """Each primary key of one column, and the other codes that could be one."""
    for sheet in sheets:
        if len(sheet.primary) == 1:
            for name, text in sheet.columns.items():
                code = (
                    isinstance(text, Text)
                    and text.is_words
                    and noun_of(name) not in ("name", "title")
                )
                if name in sheet.primary or (code and sheet.never_repeats(name)):
                    yield sheet, name


def _adopting(sheets: Sequence[Sheet], sheet: Sheet) -> Sheet:
    """An id that names no table refers to the one unconnected table that holds all its values."""
    links = ((s.name, key.table) for s in sheets for key in s.foreign if key.table != s.name)
    connected = {name for link in links for name in link}
    lone = [s for s in sheets if s.name not in (*connected, sheet.name) and len(s.primary) == 1]
    found = []
    for name in sheet.columns:
        if name in (*sheet.primary, *sheet.references) or sheet.has_fractions(name):
            continue
        stems = {word[:4] for word in words(name)}
        fitting = [
            ForeignKey((name,), parent.name, parent.primary)
            for parent in lone
            if (_points(name) or _same_set(sheet, name, parent, stems))
            and _included(sheet.text(name), parent.text(parent.primary[0])) == 1
        ]
        found += fitting * (len(fitting) == 1)
    return replace(sheet, foreign=(*sheet.foreign, *found))


def _points(name: str) -> bool:
    return (is_identifier(name) and bool(noun_of(name))) or name.casefold() in ENDS


def _same_set(sheet: Sheet, name: str, parent: Sheet, stems: set[str]) -> bool:
    """Whether the column begins as the table does, and has a label for each of its rows."""
    return noun_of(parent.name)[:4] in stems and len(sheet.text(name).filled) == len(parent)


def with_own_references(sheet: Sheet, key: str) -> Sheet:
    found = _with_own_references(sheet, key)
    return _announced(found, found.foreign[len(sheet.foreign) :])


def _with_own_references(sheet: Sheet, key: str) -> Sheet:
    """Adds the columns that name another row of the same table, such as a manager."""
    found = []
    for name, column in sheet.columns.items():
        if name == key or name in sheet.references:
            continue
        said = words(name)
        upward = not _UPWARD.isdisjoint(said) and said[-1] in (*_UPWARD, *OF_A_KEY, "to", "by")
        spelled = isinstance(column, Text) and column.is_words and sheet.text(key).is_words
        alike = _naming(name, sheet, key) and is_identifier(name)
        if (upward or spelled or alike) and not sheet.has_fractions(name):
            text, own = sheet.text(name), sheet.text(key)
            copy = text.canonical.take(text.codes[:100]).equals(own.canonical.take(own.codes[:100]))
            if not copy and _included(text, own) >= _INCLUDED:
                found.append(ForeignKey((name,), sheet.name, (key,)))
    return replace(sheet, foreign=(*sheet.foreign, *found))


def _composite_key(sheet: Sheet, options: ReadOptions) -> tuple[str, ...]:
    """The fewest leading columns, or else ids, that tell the rows apart, if others are values."""
    names = [
        name for name in sheet.columns if name not in called(sheet.columns, (*VALUES, "weight"))
    ]
    if len(names) < 3 or options.mentioned() or len(called(names, GRAPH)) > 1:
        return ()
    ids = [name for name in names if name in sheet.references or is_identifier(name)]

    def suits(name: str) -> bool:
        if sheet.has_fractions(name) or (text := sheet.text(name)).has_gaps:
            return False
        return name in ids or 2 * len(text.labels) <= len(sheet)

    sizes = range(2, _WIDEST + 1)
    for key in (columns[:size] for size in sizes for columns in (names, ids)):
        anchored = not set(key).isdisjoint(ids) or (key and sheet.text(key[0]).is_words)
        if len(key) > 1 and anchored and all(map(suits, key)) and sheet.distinct(key) == len(sheet):
            # Otherwise the other columns may be keys too, as in a sparse tensor.
            linking = set(key) <= set(sheet.references) and len(names) == len(sheet.columns)
            return tuple(key) if linking or is_in_doubt(sheet, names) else ()
    return ()


def _with_composite_references(sheet: Sheet, sheets: Sequence[Sheet]) -> Sheet:
    found = []
    for parent in sheets:
        own = tuple(filter(None, (find(name, sheet.columns) for name in parent.primary)))
        twin = set(own) == set(sheet.primary) and (len(sheet), sheet.name) >= (
            len(parent),
            parent.name,
        )
        if len(own) != len(parent.primary) or len(own) < 2 or twin:
            continue
        cells, theirs, shape = [], [], []
        for text, key in zip(map(sheet.text, own), map(parent.text, parent.primary), strict=True):
            labels, numbers = unite([text.canonical, key.canonical])
            cells.append(numbers[0][text.codes])
            theirs.append(numbers[1][key.codes])
            shape.append(len(labels))
        filled = ~np.logical_or.reduce([sheet.text(name).holds("") for name in own])
        rows = CellIndex(np.stack(theirs), shape).find(np.stack(cells))[filled]
        if len(rows) and (rows >= 0).mean() >= _INCLUDED:
            found.append(ForeignKey(own, parent.name, parent.primary))
    return replace(sheet, foreign=(*sheet.foreign, *found))


def spelled_key(columns: Sequence[str]) -> str:
    return columns[0] if len(columns) == 1 else f"({', '.join(columns)})"


def _announced(sheet: Sheet, found: Sequence[ForeignKey], primary: Sequence[str] = ()) -> Sheet:
    parts = [f"the key {spelled_key(primary)}"] if primary else []
    parts += [f"{spelled_key(k.columns)} refers to {k.table}.{spelled_key(k.to)}" for k in found]
    return sheet.remark(f"Found in {sheet.name}: {'; '.join(parts)}.") if parts else sheet


def with_keys(chosen: Mapping[Sheet, ReadOptions]) -> dict[Sheet, ReadOptions]:
    """Several tables, with the keys that they lack. Declared foreign keys are taken as complete."""
    if len(chosen) < 2:
        return dict(chosen)
    before = {s.name: s for s in chosen if not (s.tensor or s.graph)}
    options = {sheet.name: own for sheet, own in chosen.items()}
    declared = any(sheet.foreign for sheet in before.values())
    open_to = {name for name, sheet in before.items() if not (sheet.sql and declared)}
    sheets = [
        replace(s, primary=(key,))
        if not s.primary and (key := _single_key(s, options[s.name]))
        else s
        for s in before.values()
    ]
    keys = list(_keys(sheets)) if open_to else []
    sheets = [_with_references(s, keys) if s.name in open_to else s for s in sheets]
    sheets = [
        _with_own_references(s, *s.primary) if s.name in open_to and len(s.primary) == 1 else s
        for s in sheets
    ]
    sheets = [_adopting(sheets, s) if s.name in open_to else s for s in sheets]
    sheets = [replace(s, primary=s.primary or _composite_key(s, options[s.name])) for s in sheets]
    sheets = [_with_composite_references(s, sheets) if s.name in open_to else s for s in sheets]
    found = {}
    for sheet in sheets:
        old = before[sheet.name]
        new = () if old.primary or options[sheet.name].keys else sheet.primary
        sheet = replace(sheet, primary=old.primary or new)
        found[sheet.name] = _announced(sheet, sheet.foreign[len(old.foreign) :], new)
    return {found.get(sheet.name, sheet): own for sheet, own in chosen.items()}
