"""What columns are called, and which of them holds the name or title of each row."""

import re
from collections.abc import Collection, Iterable

from latentdb.readers.sheet import Sheet
from latentdb.readers.text.column import Text
from latentdb.readers.text.words import singular, words

VALUES = ("value", "count", "rating")
GRAPH = ("subject", "relation", "predicate", "object")
ENDS = ("source", "target", "src", "dst", "from", "to")
_LONGEST = 120
"""The mean length above which a column is prose, whatever it is called."""
_LAST = 7
_NOT_OF_THE_ROW = {"file", "host", "path", "mother", "maiden", "middle", "ship", "job"}


def called(columns: Iterable[str], names: Collection[str]) -> list[str]:
    return [name for name in columns if name.casefold() in names]


def is_identifier(name: str) -> bool:
    return re.search(r"(^|[\W_])[iI][dD]$|[a-z\d]I[dD]$", name) is not None


def _rank(column: str, things: set[str]) -> int | None:
    """Lower is surer: the thing's own name, a surname, its title, and then any other name."""
    own = words(column)
    joined = "".join(own[::-1] if own[:1] == ["name"] else own)  # nameLast is a last name
    found = re.fullmatch(r"(.*?)(name|title|label|description)", joined)
    if not found:
        return 3 if joined in things else None
    whose, what = found.groups()
    if whose in ("", "full", "display", *things):
        return {"name": 0, "title": 2, "label": 3, "description": _LAST}[what]
    if what != "name" or whose in _NOT_OF_THE_ROW:
        return None
    return {"last": 1, "sur": 1, "family": 1, "company": 4, "first": 6}.get(whose, 5)


def name_column(sheet: Sheet, key: str, free: Iterable[str]) -> str | None:
    """The column that is called a name, and tells most rows apart."""
    things = {singular("".join(words(sheet.name))), "".join(words(key)).removesuffix("id")}
    ranks = {}
    for name in free:
        text, rank = sheet.columns[name], _rank(name, things)
        if rank is None or name in sheet.references or not isinstance(text, Text):
            continue
        short = text.mean_length <= (_LONGEST / 4 if rank == _LAST else _LONGEST)
        if short and text.is_words and 2 * len(text.filled) > len(sheet):
            ranks[name] = rank
    return min(ranks, key=ranks.__getitem__, default=None)
