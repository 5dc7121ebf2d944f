"""Defaults that could silently change a table's meaning stop, and show the corrected command."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers.inference.attributes import is_informative
from latentdb.readers.inference.links import is_identifier
from latentdb.readers.options import MAX_ARITY, ReadOptions
from latentdb.readers.rows import lacks_a_key
from latentdb.readers.sheet import ROW_NUMBER, Sheet
from latentdb.readers.text.bins import binned
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import (
    UNKNOWN,
    BadLabel,
    among,
    matches,
    number_like,
    parse_truths,
    plain_numbers,
)
from latentdb.tables import pack

SHORT = 20
"""In fewer rows than this, a column may lack repeats by chance."""
_NEARLY = 0.95


def distinct_rows(texts: Sequence[Text]) -> int:
    codes = pack(np.stack([text.codes for text in texts]), [len(text.labels) for text in texts])
    codes.sort()
    return int(np.count_nonzero(np.diff(codes))) + 1


def _nearly_unique(text: Text, keys: int) -> bool:
    if len(text.labels) < _NEARLY * len(text):
        return False
    if len(text) >= SHORT:
        return True
    if keys < 3 or len(text) < 3 or not text.numeric:
        return False
    numbers = plain_numbers(text.labels)[text.codes]
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _is_determined(last: Text, others: Sequence[Text]) -> bool:
    sample = last.labels[:1000]
    known = sample.filter(~among(sample, UNKNOWN))
    truths = len(known) > 1 and parse_truths(last.labels[:20]) is not None
    if not len(known) or not (truths or number_like(known).mean() > 0.5):
        return False
    return distinct_rows(others) >= _NEARLY * distinct_rows([*others, last])


def _is_time(text: Text) -> bool:
    first = text.filled[0].as_py()
    return bool(DATE_LIKE.fullmatch(first)) or (text.numeric and 1e8 < float(first) < 4e9)


def _ambiguous(sheet: Sheet, options: ReadOptions) -> tuple[list[str], list[str], str | None]:
    """Nearly unique keys, keys whose gaps drop most rows, and a key that may be a value."""
    keys = options.keys or []
    trusted = {"subject", "object", "relation", "predicate"}
    ambiguous = [k for k in keys if k.casefold() not in trusted and k not in options.bin]
    if len(keys) < 2 or not ambiguous:
        return [], [], None
    texts = {key: sheet.text(key) for key in keys}
    unique = [key for key in ambiguous if _nearly_unique(texts[key], len(keys))]
    gappy = [key for key in ambiguous if texts[key].has_gaps and texts[key].holds("").mean() > 0.5]
    gappy = gappy if gappy and _drops_most(sheet, options) else []
    last, others = keys[-1], [key for key in keys[:-1] if key not in unique] or keys[:-1]
    measured = (
        not options.value
        and last in ambiguous
        and not (is_identifier(last) or (last in unique and _is_time(texts[last])))
        and _is_determined(texts[last], [texts[key] for key in others])
    )
    if not measured:
        return unique, gappy, None
    return [key for key in unique if key != last], [key for key in gappy if key != last], last


def _drops_most(sheet: Sheet, options: ReadOptions) -> bool:
    return bool(lacks_a_key(sheet, options, pad=True).mean() > 0.5)


def _is_wide(sheet: Sheet, keys: Sequence[str]) -> bool:
    """Whether these are more likely attributes: too many, fractions, or several of numbers."""
    samples = [sheet.text(key).filled[:1000] for key in keys if not is_identifier(key)]
    numeric = [sample for sample in samples if 2 * number_like(sample).sum() > len(sample)]
    fractions = any(matches(sample, r"[.,]\d*[1-9]").any() for sample in numeric)
    return len(keys) > MAX_ARITY or fractions or len(numeric) > 2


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


def check_ambiguity(
    sheet: Sheet,
    options: ReadOptions,
    given: ReadOptions,
    alone: bool,
    attempt: Callable[[ReadOptions], object],
) -> None:
    """`options` holds the default keys, and `given` what the user asked for.

    `attempt` reads the sheet with other options, so that no command is offered that would fail.
    """
    unique, gappy, value = _ambiguous(sheet, options)
    if not (unique or gappy or value):
        return
    keys = options.keys or []
    kept = [key for key in keys if key not in (*unique, *gappy, value)]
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
    if alone and not sheet.paths:
        return f"read(data, {', '.join(f'{k}={v!r}' for k, v in settings.items())})"
    words = ["latentdb", "fit", *sheet.paths] if alone else []
    for name, setting in settings.items():
        if name == "header":
            words.append("--header" if setting else "--no-header")
        elif name == "bin":
            words += [word for pair in setting.items() for word in ("--bin", "=".join(pair))]
        else:
            words += [
                f"--{name}",
                setting if isinstance(setting, str) else ",".join(setting) or "none",
            ]
    return shlex.join(words)
