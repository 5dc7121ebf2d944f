"""Defaults that could silently change a table's meaning stop, and show the corrected command."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.errors import Error
from latentdb.readers.links import is_identifier
from latentdb.readers.options import Options
from latentdb.readers.rows import lacks_a_key
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.column import Text
from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import UNKNOWN, among, number_like, plain_numbers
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
    if not len(known) or number_like(known).mean() <= 0.5:
        return False
    return distinct_rows(others) >= _NEARLY * distinct_rows([*others, last])


def _is_time(text: Text) -> bool:
    first = text.filled[0].as_py()
    return bool(DATE_LIKE.fullmatch(first)) or (text.numeric and 1e8 < float(first) < 4e9)


def check_doubts(sheet: Sheet, options: Options, given: Options, alone: bool) -> None:
    """`options` holds the default keys, and `given` what the user asked for."""
    keys = options.keys or []
    trusted = {"subject", "object", "relation", "predicate"}
    doubted = [k for k in keys if k.casefold() not in trusted and k not in options.bin]
    if len(keys) < 2 or not doubted:
        return
    texts = {key: sheet.text(key) for key in keys}
    unique = [key for key in doubted if _nearly_unique(texts[key], len(keys))]
    last = keys[-1]
    others = [key for key in keys[:-1] if key not in unique] or keys[:-1]
    timed = last in unique and _is_time(texts[last])
    measured = (
        not options.value
        and last in doubted
        and not (is_identifier(last) or timed)
        and _is_determined(texts[last], [texts[key] for key in others])
    )
    gappy = [key for key in doubted if texts[key].has_gaps and texts[key].holds("").mean() > 0.5]
    if not gappy or lacks_a_key(sheet, options, pad=True).mean() <= 0.5:
        gappy = []
    if not (unique or measured or gappy):
        return

    def command(**changes: Any) -> str:
        if not alone:
            changes = {
                k: [f"{sheet.name}.{n}" for n in v] if k != "bin" else v for k, v in changes.items()
            }
        return _command(sheet, replace(given, **changes), alone)

    unique = [key for key in unique if not (measured and key == last)]
    causes, ways = [], []
    if unique:
        causes.append(
            f"nearly every row has its own {' and '.join(map(repr, unique))}, as with a row number "
            "or a raw time, and nothing can be learnt about a label from one row"
        )
    if gappy:
        causes.append(
            f"most rows leave {' and '.join(map(repr, gappy))} empty, and would be skipped"
        )
    kept = [key for key in keys if key not in unique + gappy]
    if measured:
        causes.append(f"the last column, {last!r}, holds numbers that the other columns determine")
        ways.append((f"To predict {last}", command(keys=others, value=[last])))
    elif len(kept) + bool(options.value) > 1:
        ways.append((f"To leave out {', '.join(unique + gappy)}", command(keys=kept)))
    for key in unique:
        if _is_time(texts[key]):
            binned = [name for name in keys if name in kept or name == key]
            ways.append(
                (f"To group {key} by day", command(keys=binned, bin={**given.bin, key: "day"}))
            )
        elif key == keys[0] and (rest := [n for n in (*kept, *(options.value or ())) if n != key]):
            ways.append((f"If each row describes one {key}", command(keys=[key], attributes=rest)))
    ways.append(("To keep every column as a key", command(keys=keys)))
    lines = "".join(f"\n{purpose}:\n  {line}" for purpose, line in ways)
    raise Error(f"In {sheet.origin}, {'; and '.join(causes)}.{lines}")


def _command(sheet: Sheet, options: Options, alone: bool) -> str:
    """The command for a file, the options alone for one of several, or the call for a frame."""
    settings = options.given()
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
