"""Which column holds the name or title of each row."""

import re

import pyarrow.compute as pc

from latentdb.readers.options import ReadOptions
from latentdb.readers.sheet import Sheet
from latentdb.readers.text.column import Text

_LONGEST = 120
"""The mean length above which a column is prose, whatever it is called."""
_NOT_OF_THE_ROW = {"file", "host", "path", "mother", "maiden", "middle", "ship", "job"}


def words(name: str) -> list[str]:
    """The words of `orderID`, `order_id` or `Order Id`, in lower case."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def singular(word: str) -> str:
    if word == "people":
        return "person"
    return re.sub(r"(?<=ss|us|ch|sh)es$|(?<=x)es$|(?<![su])s$", "", re.sub("ies$", "y", word))


def _rank(column: str, things: set[str]) -> int | None:
    """Lower is surer: the thing's own name, then a part of a person's, then any other name."""
    joined = "".join(words(column))
    found = re.fullmatch(r"(.*?)(name|title|label|description)", joined)
    if not found:
        return 2 if joined in things else None
    whose, what = found.groups()
    if whose in ("", "full", "display", *things):
        return {"name": 0, "title": 1, "label": 2, "description": 6}[what]
    if what != "name" or whose in _NOT_OF_THE_ROW:
        return None
    return 3 if whose in ("last", "sur", "family", "company") else 5 if whose == "first" else 4


def name_column(sheet: Sheet, options: ReadOptions) -> str | None:
    """The column that is called a name, and tells most rows apart."""
    key = (options.keys or [""])[0]
    things = {singular("".join(words(sheet.name))), "".join(words(key)).removesuffix("id")}
    ranks = {}
    for name, text in sheet.columns.items():
        if name == key or name in sheet.references or not isinstance(text, Text):
            continue
        rank = _rank(name, things)
        if rank is not None and 2 * len(text.filled) > len(sheet) and not text.numeric:
            length = pc.mean(pc.utf8_length(text.filled)).as_py()
            if length <= (_LONGEST / 4 if rank == 6 else _LONGEST):
                ranks[name] = rank
    return min(ranks, key=ranks.__getitem__, default=None)
