"""Values as they may be shown: text that stays text, numbers that JSON can hold, and hints."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

MOST_COMPARED, MOST_NAMED = 100_000, 12
_UNSHOWN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spell out the characters that a terminal would obey, XML forbids, or reorder other text."""
    return _UNSHOWN.sub(lambda code: ascii(code[0])[1:-1], str(text))


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence, with a space before it, that suggests what was meant if anything is close."""
    close = difflib.get_close_matches(name, list(islice(names, MOST_COMPARED)), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def plain(value: Any) -> Any:
    """Python's own types, with None for the NaN and infinities that JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def free_name(name: str, taken: Iterable[Any]) -> str:
    """The name, with underscores added until it differs from the others in any letter case."""
    names = {str(other).casefold() for other in taken}
    while name.casefold() in names:
        name += "_"
    return name


def number(value: float, sign: str = "") -> str:
    """Three digits, or the whole number."""
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:{sign}.3g}"


def quoted(name: str) -> str:
    """As a name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def first_few(items: Sequence[str]) -> str:
    more = len(items) - MOST_NAMED
    return ", ".join(items[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
