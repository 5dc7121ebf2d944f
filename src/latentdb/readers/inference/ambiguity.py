"""Defaults that could silently change a table's meaning stop, and show the corrected command."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers.inference.attributes import is_informative
from latentdb.readers.inference.names import GRAPH, VALUES, called, is_identifier
from latentdb.readers.options import MAX_ARITY, ReadOptions
from latentdb.readers.rows import lacks_a_key
from latentdb.readers.sheet import ROW_NUMBER, Sheet, flags
from latentdb.readers.text.bins import binned
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import (
    BadLabel,
    is_blank,
    matches,
    number_like,
    parse_truths,
    plain_numbers,
)
from latentdb.readers.text.words import OF_A_KEY, words

SHORT = 20
"""In fewer rows than this, a column may lack repeats by chance."""
_NEARLY = 0.95
_MANY = 5
"""With more columns than this, a table that raises doubts is wide."""
_CODE = r"^[A-Z]{2,6}$|^(?:[A-Za-z][\w./-]{0,12}\d|\d[\w./-]{0,12}[A-Za-z])[\w./-]{0,12}$"
_PRIVATE = {"phone", "telephone", "mobile", "fax", "password", "token", "card", "passport", "iban"}
"""Words of a column that never repeats, and yet should stay out of the model file."""


def _nearly_unique(text: Text, keys: int) -> bool:
    if len(text.labels) < _NEARLY * len(text):
        return False
    if len(text) >= SHORT:
        return True
    if keys < 3 or len(text) < 3 or not text.numeric:
        return False
    numbers = plain_numbers(text.labels)[text.codes]
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def later_key(sheet: Sheet, free: Sequence[str]) -> str | None:
    """A column anywhere that never repeats, and is called a key, holds codes or counts the rows."""

    def is_such(name: str) -> bool:
        if not isinstance(sheet.columns[name], Text) or not sheet.never_repeats(name):
            return False
        text, said = sheet.text(name), words(name)
        if is_identifier(name) or OF_A_KEY.intersection(said[-1:]):
            return _PRIVATE.isdisjoint(said)
        if text.numeric:
            return bool((np.diff(plain_numbers(text.labels)[text.codes]) == 1).all())
        coded = text.is_words and matches(text.labels[:1000], _CODE).mean() > 0.5
        return bool(coded) and _PRIVATE.isdisjoint(said)

    return next(filter(is_such, free), None) if len(sheet) >= SHORT else None


def _is_determined(sheet: Sheet, name: str, others: Sequence[str]) -> bool:
    last = sheet.text(name)
    sample = last.labels[:1000]
    known = sample.filter(~is_blank(sample))
    truths = len(known) > 1 and parse_truths(last.labels[:20]) is not None
    if not len(known) or not (truths or number_like(known).mean() > 0.5):
        return False
    return sheet.distinct(others) >= _NEARLY * sheet.distinct([*others, name])


def is_grid(sheet: Sheet, options: ReadOptions, given: ReadOptions) -> bool:
    """Whether the last key is rather a value, with a row for most combinations of the others.

    Rows that describe things would repeat some combinations long before they covered half.
    """
    *axes, last = options.keys or [""]
    asked = given.value is not None or options.value or options.attributes or sheet.predicted
    if asked or sheet.sql or len(axes) < 2 or len(sheet) < SHORT or called([*axes, last], GRAPH):
        return False
    labelled = is_identifier(last) or last in (*sheet.references, *options.bin, options.relation)
    if labelled or _is_plainly_wide(sheet, options):
        return False
    sizes = [len(sheet.text(axis).labels) for axis in axes]
    if 2 * max(sizes) > len(sheet) or math.prod(sizes) > 2 * len(sheet):
        return False
    if any(sheet.text(axis).has_gaps for axis in axes) or sheet.distinct(axes) < len(sheet):
        return False
    return _is_determined(sheet, last, axes) and not _is_time(sheet.text(last))


def _is_time(text: Text) -> bool:
    first = text.filled[0].as_py()
    return bool(DATE_LIKE.fullmatch(first)) or (text.numeric and 1e8 < float(first) < 4e9)


def _ambiguous(sheet: Sheet, options: ReadOptions) -> tuple[list[str], list[str], str | None]:
    """Nearly unique keys, keys whose gaps drop most rows, and a key that may be a value."""
    keys = options.keys or []
    ambiguous = [k for k in keys if k.casefold() not in GRAPH and k not in options.bin]
    if len(keys) < 2 or not ambiguous:
        return [], [], None
    texts = {key: sheet.text(key) for key in keys}
    own = (key for key in ambiguous if key not in sheet.references)
    unique = [key for key in own if _nearly_unique(texts[key], len(keys))]
    gappy = [key for key in ambiguous if texts[key].has_gaps and texts[key].holds("").mean() > 0.5]
    gappy = gappy if gappy and _drops_most(sheet, options) else []
    last, others = keys[-1], [key for key in keys[:-1] if key not in unique] or keys[:-1]
    measured = (
        not options.value
        and last in ambiguous
        and not (is_identifier(last) or (last in unique and _is_time(texts[last])))
        and last not in sheet.references
        and _is_determined(sheet, last, others)
    )
    if not measured:
        return unique, gappy, None
    return [key for key in unique if key != last], [key for key in gappy if key != last], last


def _drops_most(sheet: Sheet, options: ReadOptions) -> bool:
    return bool(lacks_a_key(sheet, options, pad=True).mean() > 0.5)


def _is_wide(sheet: Sheet, keys: Sequence[str]) -> bool:
    """Whether these are more likely attributes: too many, fractions, or several of numbers."""
    plain = [key for key in keys if not is_identifier(key)]
    if len(keys) > MAX_ARITY or any(map(sheet.has_fractions, plain)):
        return True
    samples = [sheet.text(key).filled[:1000] for key in plain]
    return sum(2 * number_like(sample).sum() > len(sample) for sample in samples) > 2


def _are_no_facts(sheet: Sheet, options: ReadOptions) -> bool:
    """Whether, with no value column, keys would be too many, too fine, targets or often blank."""
    keys = options.keys or []
    if options.value or called(keys, GRAPH):
        return False
    plain = [key for key in keys if not is_identifier(key)]
    measured = (len(sheet.text(key).labels) for key in plain if sheet.has_fractions(key))
    if len(plain) > _MANY or sum(measured) >= SHORT or not sheet.predicted.isdisjoint(keys):
        return True
    if (
        len(sheet.columns) < 3
        or not sheet.named
        or not any(sheet.text(key).has_gaps for key in plain)
    ):
        return False
    return bool(lacks_a_key(sheet, ReadOptions(keys=plain), pad=False).mean() > 1 - _NEARLY)


def is_in_doubt(sheet: Sheet, keys: list[str]) -> bool:
    """Whether some of these columns look more like values than keys."""
    options = ReadOptions(keys=keys, value=called(sheet.columns, VALUES))
    return _is_wide(sheet, keys) or _are_no_facts(sheet, options) or any(_ambiguous(sheet, options))


def _is_plainly_wide(sheet: Sheet, options: ReadOptions) -> bool:
    """A shortcut that spares long columns of floats from being spelled as labels."""
    keys = [key for key in options.keys or () if key not in options.bin]
    columns = (sheet.columns[key] for key in keys[:-1] if sheet.has_fractions(key))
    floats = (column for column in columns if not isinstance(column, Text))
    unique = (len(np.unique(column)) >= _NEARLY * len(column) >= SHORT for column in floats)
    return len(options.keys or ()) > MAX_ARITY or any(unique)


def _may_be_cells(sheet: Sheet, options: ReadOptions) -> bool:
    """Whether the first two columns could be numbered things with a value, as in ratings."""
    keys = options.keys or []
    if {"subject", "object"} <= {key.casefold() for key in keys}:
        return True
    if (sheet.named and not options.value) or not 2 <= len(keys) <= _MANY or sheet.sql:
        return False
    if any(map(sheet.has_fractions, keys[:2])):
        return False
    repeat = all(len(sheet.text(key).labels) < _NEARLY * len(sheet) for key in keys[:2])
    return repeat and 2 * sheet.distinct(keys[:2]) > len(sheet)


def _coarser(text: Text) -> str | None:
    """The finest bin that gives the times some repeats."""
    sizes = ("day", "week", "month", "year")
    try:
        return next((s for s in sizes if len(binned(text, s).labels) < _NEARLY * len(text)), None)
    except BadLabel:  # reported when the way is attempted
        return sizes[0]


def _as_entities(sheet: Sheet, given: ReadOptions, key: str) -> dict[str, Any]:
    """The options that make each other useful column an attribute of `key`."""
    taken = (key, *replace(given, bin={}, attributes=None).mentioned())
    asked = (*given.bin, *(given.attributes or ()))
    rest = [name for name in sheet.columns if name not in taken]
    useful = [name for name in rest if name in asked or is_informative(sheet, name)]
    return {"keys": [key], "attributes": useful or rest}


def is_wide(
    sheet: Sheet,
    options: ReadOptions,
    given: ReadOptions,
    alone: bool,
    attempt: Callable[[ReadOptions], object],
) -> bool:
    """Whether each row describes one thing, or else names a cell. Raises if that is in doubt.

    `options` holds the default keys, and `given` what the user asked for. `attempt` reads the
    sheet with other options, so that no command is offered that would fail.
    """
    keys = options.keys or []

    def free() -> bool:
        return not (given.relation or given.kind or _may_be_cells(sheet, options))

    if _is_plainly_wide(sheet, options) and free():
        return True
    unique, gappy, value = _ambiguous(sheet, options)
    kept = [key for key in keys if key not in (*unique, *gappy, value)]
    if not (unique or gappy or given.mentioned() or given.unlisted):
        named = bool(value) and sheet.named and len(sheet) > 2 and sheet.never_repeats(keys[0])
        if (named or _are_no_facts(sheet, replace(options, keys=kept))) and free():
            return True
    if not (unique or gappy or value):
        return False
    causes = []
    ways: dict[str, dict[str, Any]] = {}
    # Further right, a column of numbers without repeats is more likely a measurement than a name.
    names = [
        key
        for key in unique
        if is_identifier(key)
        or (not _is_wide(sheet, [key]) and (key == keys[0] or not sheet.text(key).numeric))
    ]
    wide = _is_wide(sheet, [key for key in keys if key not in (*names, value)])
    keyed = keys[0] in unique or (later_key(sheet, keys) in unique and not options.value)
    if free() and (wide or keyed or len(keys) > _MANY or sheet.sql):
        return True
    if wide and (names or alone):
        key = names[0] if names else ROW_NUMBER
        thing = "thing" if key == ROW_NUMBER else key
        ways[f"If each row describes one {thing}"] = _as_entities(sheet, given, key)
    if value:
        causes.append(f"the last column, {value!r}, holds values that the other columns determine")
        ways[f"To predict {value}"] = {"keys": kept or keys[:-1], "value": [value]}
    elif len(kept) + bool(options.value) > 1:
        ways[f"To leave out {', '.join(unique + gappy)}"] = {"keys": kept}
    if gappy:
        causes.append(f"most rows leave {', '.join(map(repr, gappy))} empty, and would be skipped")
        if not _drops_most(sheet, replace(options, relation=keys[0])):
            ways[f"If {keys[0]} names relations of mixed arities"] = {"relation": keys[0]}
    if unique:
        causes.append(
            f"nearly every row has its own {' and '.join(map(repr, unique))}, as with a row number "
            "or a raw time, and nothing can be learnt about a label from one row"
        )
    for key in unique:
        if _is_time(sheet.text(key)) and (size := _coarser(sheet.text(key))):
            own = [name for name in keys if name in (*kept, key)]
            ways[f"To group {key} by {size}"] = {"keys": own, "bin": {**given.bin, key: size}}
        if key == keys[0] and kept and not wide:
            ways[f"If each row describes one {key}"] = _as_entities(sheet, given, key)
    if (value or not ways) and not any("attributes" in way for way in ways.values()):
        ways["If each row describes one thing"] = {"keys": [ROW_NUMBER]}
    ways["To keep every column as a key"] = {"keys": keys}
    message = f"{sheet.origin}: {'; and '.join(causes)}."
    message += sheet.header_hint if given.header is None else ""
    for aim, way in ways.items():
        if len(way.get("keys", keys)) > MAX_ARITY:
            continue
        try:
            attempt(replace(given, **way))
            message += f"\n{aim}:\n  {_command(sheet, given, way, alone)}"
        except Error as error:
            message += f"\n{aim}, first mend this:\n  {str(error).splitlines()[0]}"
    raise Error(message)


def _command(sheet: Sheet, given: ReadOptions, changes: dict[str, Any], alone: bool) -> str:
    """The command for a file, the options alone for one of several, or the call for a frame."""
    settings = replace(given, **changes).given()
    for name in () if alone else {"keys", "value", "attributes"} & set(changes):
        settings[name] = [f"{sheet.name}.{column}" for column in changes[name]]
    return sheet.command(settings) if alone else shlex.join(flags(settings))


def wide_hint(sheet: Sheet, options: ReadOptions) -> list[str]:
    """A remark for a table of facts whose keys look like measurements."""
    if (
        options.value
        or called(options.keys or (), GRAPH)
        or not _is_wide(sheet, options.keys or [])
    ):
        return []
    return [
        f"Every column of {sheet.name} was read as a key. If each row describes one thing, "
        f"give --keys {ROW_NUMBER}."
    ]
