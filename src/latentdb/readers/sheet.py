"""What every source becomes first: named columns whose roles are not settled yet."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentdb.errors import Error
from latentdb.readers.text.bins import binned
from latentdb.readers.text.column import Column, Text, Written, as_text, stack
from latentdb.readers.text.dates import orders_shown
from latentdb.readers.text.numbers import BadLabel, MarkInDoubt, Mask, matches, number_like
from latentdb.tables import Floats, ForeignKey, Ints, pack
from latentdb.tables.mixed import stacked
from latentdb.tables.originals import Source

MAX_LABEL = 10_000
_TELLING = 40
ROW_NUMBER = "row_number"
"""As the only key of a wide table that has no such column, it numbers the rows from 1."""


def find(name: str, names: Iterable[str]) -> str | None:
    """The name as `names` spells it, in any letter case."""
    names = list(names)
    alike = (other for other in names if other.casefold() == name.strip().casefold())
    return name if name in names else next(alike, None)


def fresh_name(name: str, taken: Iterable[str]) -> str:
    taken = list(taken)
    options = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(option for option in options if find(option, taken) is None)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quote(label: str) -> str:
    return repr(label if len(label) <= 60 else label[:57] + "...")


def flags(options: Mapping[str, Any]) -> list[str]:
    """Reading options as the command line spells them."""
    words = []
    for name, setting in options.items():
        if name == "header":
            words.append("--header" if setting else "--no-header")
        elif name == "bin":
            words += [word for pair in setting.items() for word in ("--bin", "=".join(pair))]
        else:
            words += [
                f"--{name}",
                setting if isinstance(setting, str) else ",".join(setting) or "none",
            ]
    return words


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    origin: str
    """The source, for messages. It never holds a password."""
    columns: Mapping[str, Column]
    locate: Callable[[int], str]
    """Where a row is in the source, for messages."""
    named: bool = True
    """Whether the source names its columns."""
    remarks: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    """The files, as a command would name them."""
    comma_likely: bool = False
    decimal: str | None = None
    """The decimal mark, if the user has given it."""
    habits: Mapping[str, str] = field(default_factory=dict)
    """How the source writes what could be read two ways: its `mark`, and what is `leading`."""
    written: Mapping[str, Written] = field(default_factory=dict)
    literal: Mapping[str, bool] = field(default_factory=dict)
    """Whether NA is a label, for the columns where a foreign key or an earlier reading tells."""
    predicted: frozenset[str] = frozenset()
    """Columns that the fit is asked to predict, which shows that they are no keys."""
    tensor: Literal["dense", "sparse"] | None = None
    """Set where the columns are an array's axes and then its values."""
    primary: tuple[str, ...] = ()
    """The primary key that a database declares."""
    foreign: tuple[ForeignKey, ...] = ()
    sql: bool = False
    """Whether it is a database's table, whose columns have declared types and NULL for a blank."""
    fields: tuple[str, ...] = ()
    """The source's columns, if some have been dropped from `columns`."""
    left_out: tuple[str, ...] = ()
    """Attributes that say nothing a model could use."""
    graph: bool = False
    """Whether it comes from RDF, where a subject may have any number of values."""
    typing: str | None = None
    """The relation whose facts give entities their types."""
    source: Source | None = None
    kept: Ints | None = None
    """Which of the source's rows these are, if some have been dropped."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def references(self) -> dict[str, tuple[str, str]]:
        """The sheet and column that each column of a foreign key refers to."""
        pairs = ((key, zip(key.columns, key.to, strict=True)) for key in self.foreign)
        return {column: (key.table, to) for key, own in pairs for column, to in own}

    def column(self, name: str) -> str:
        """The column's own spelling of its name."""
        if (found := find(name, self.columns)) is None:
            names, hint = ", ".join(self.columns), self.header_hint
            raise Error(f"{self.origin} has no column {name!r}; its columns are {names}.{hint}")
        return found

    @property
    def header_hint(self) -> str:
        """A sentence for any refusal that speaks of columns by their positions."""
        if self.named or self.tensor:
            return ""
        way = "; if it is one, run again with --header" if self.paths else ""
        return f" Its first row was not read as a header{way}."

    def text(self, name: str) -> Text:
        column = self.columns[name]
        if name in self.written and not isinstance(column, Text):
            return self.written[name].text
        return as_text(column)

    def has_fractions(self, name: str) -> bool:
        if not isinstance(column := self.columns[name], Text):
            return any((part[np.isfinite(part)] % 1 > 0).any() for part in (column[:1000], column))
        labels = column.labels[:1000]
        numbers = labels.filter(number_like(labels))
        return 2 * len(numbers) > len(labels) and bool(matches(numbers, r"[.,]\d*[1-9]").any())

    def never_repeats(self, name: str, gaps: bool = False) -> bool:
        """Whether the column could name the rows. `gaps` overlooks the rows that leave it empty."""
        if self.has_fractions(name):
            return False
        text = self.text(name)
        return len(text.filled) == len(self) - gaps * text.holds("").sum()

    def distinct(self, names: Sequence[str]) -> int:
        """The number of different rows in these columns."""
        texts = [self.text(name) for name in names]
        codes = pack([text.codes for text in texts], [len(text.labels) for text in texts])
        codes.sort()
        return int(np.count_nonzero(np.diff(codes))) + 1

    def command(self, options: Mapping[str, Any]) -> str:
        """The command that reads the file with these options, or the call for a frame."""
        if not self.paths:
            return f"read(data, {', '.join(f'{k}={v!r}' for k, v in options.items())})"
        return shlex.join(["latentdb", "fit", *self.paths, *flags(options)])

    def labels(self, name: str, bin: str | None = None) -> Text:
        """The column as a key."""
        text = self.text(name)
        if (long := pc.utf8_length(text.labels).to_numpy() > MAX_LABEL).any():
            problem = f"is longer than the limit of {MAX_LABEL:,} characters; shorten it"
            raise self.error(name, text.first(long), problem)
        with self._blaming(name, text):
            return binned(text, bin) if bin else text

    def label_values(self, name: str) -> Floats:
        """The number that each of the column's labels spells; NaN for blanks and strays."""
        text, whole = self.text(name), name.casefold() == "count"
        with self._blaming(name, text):
            mark = self.decimal or self._mark or self.habits.get("mark")
            comma_likely = self.comma_likely or self._mark == ","
            return text.numbers.values(mark, comma_likely, whole, text.rows)

    def with_habits(self, earlier: Mapping[str, str]) -> "Sheet":
        """What some columns leave in doubt follows the others, or else the data read earlier."""
        texts = {name: text for name, text in self.columns.items() if isinstance(text, Text)}
        orders = {name: orders_shown(text.labels) for name, text in texts.items()}
        shown = set[str | None]().union(*filter(None, orders.values())) or {earlier.get("leading")}
        leading = shown.pop() if len(shown) == 1 else None
        dated = {
            name: replace(texts[name], leading=own.pop() if own else leading)
            for name, own in orders.items()
            if own is not None and len(own) < 2
        }
        habits = {"mark": self._mark or earlier.get("mark"), "leading": leading}
        return replace(
            self,
            columns={**self.columns, **dated},
            habits={name: habit for name, habit in habits.items() if habit},
        )

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark that a file's first columns show, if they agree."""
        first = list(self.columns.values())[:_TELLING] if self.paths else []
        texts = (text for text in first if isinstance(text, Text))
        marks = {text.mark for text in texts if text.mark} | {"." for _ in self.written}
        return marks.pop() if len(marks) == 1 else None

    def values(self, name: str) -> Floats:
        """The column's numbers, with NaN for blanks and strays."""
        if isinstance(column := self.columns[name], Text):
            return self.label_values(name)[column.codes]
        column = np.asarray(column, np.float64)
        return (
            np.where(infinite, np.nan, column) if (infinite := np.isinf(column)).any() else column
        )

    def numbers(self, name: str) -> Floats:
        """The same, for a column that may hold no strays."""
        values, column = self.values(name), self.columns[name]
        if isinstance(column, Text):
            strays = np.isnan(values) & ~column.numbers.blank[column.codes]
            self.refuse(name, strays, "is not a number; write a bare number, or leave it empty")
        else:
            self.refuse(name, np.isinf(column), "is not finite; correct it or leave it empty")
        return values

    def error(self, name: str, row: int, problem: str) -> Error:
        column = self.columns[name]
        shown = column.label(row) if isinstance(column, Text) else f"{column[row]:g}"
        return Error(f"{self.locate(row)}, column {name!r}: {quote(shown)} {problem}.")

    def refuse(self, name: str, bad: Mask, problem: str) -> None:
        if bad.any():
            raise self.error(name, int(bad.argmax()), problem)

    @contextmanager
    def _blaming(self, name: str, text: Text) -> Iterator[None]:
        try:
            yield
        except BadLabel as bad:
            error = self.error(name, int((text.codes == bad.position).argmax()), bad.problem)
            if isinstance(bad, MarkInDoubt):
                marks = {"point": ".", "comma": ","}
                ways = (
                    f"For a decimal {k}:\n  {self.command({'decimal': v})}"
                    for k, v in marks.items()
                )
                error = Error("\n".join([str(error), *ways]))
            raise error from None

    def keep(self, kept: Mask) -> "Sheet":
        if kept.all():
            return self
        columns = {
            name: column.take(kept) if isinstance(column, Text) else column[kept]
            for name, column in self.columns.items()
        }
        locate, rows = self.locate, np.flatnonzero(kept)
        return replace(
            self,
            columns=columns,
            written={name: Written(own.fields.take(rows)) for name, own in self.written.items()},
            locate=lambda row: locate(rows[row]),
            kept=rows if self.kept is None else self.kept[rows],
        )

    def numbered(self, after: int = 0) -> "Sheet":
        """With a column of row numbers, unless it has its own."""
        if find(ROW_NUMBER, self.columns):
            return self
        numbers = pa.array(np.arange(len(self)) + after + 1)
        codes = np.arange(len(self), dtype="i4")
        exact = pa.DictionaryArray.from_arrays(codes, numbers, safe=False)
        columns = {ROW_NUMBER: Text(codes, numbers.cast(pa.string()), True, exact=exact)}
        fields = self.fields or tuple(self.columns)
        return replace(self, columns={**columns, **self.columns}, fields=fields)

    def renamed(self, names: Sequence[str]) -> "Sheet":
        new = dict(zip(self.columns, names, strict=True))
        return replace(
            self,
            columns={new[name]: column for name, column in self.columns.items()},
            written={new[name]: text for name, text in self.written.items() if name in new},
        )

    def remark(self, *sentences: str) -> "Sheet":
        return replace(self, remarks=(*self.remarks, *sentences))


def qualified_columns(sheets: Sequence[Sheet]) -> list[str]:
    """Every column, as COLUMN and as TABLE.COLUMN."""
    return [name for s in sheets for own in s.columns for name in (own, f"{s.name}.{own}")]


def without_folders(remarks: Sequence[str], sheets: Sequence[Sheet]) -> tuple[str, ...]:
    """Remarks go into model files and reports, which should not tell where the input lay."""
    folders = {str(Path(path).parent) + os.sep for sheet in sheets for path in sheet.paths}
    for folder in sorted(folders - {f".{os.sep}", os.sep * 2}, key=len, reverse=True):
        remarks = [re.sub(rf"(?<![^\s(]){re.escape(folder)}", "", text) for text in remarks]
    return tuple(remarks)


def column_names(fields: Sequence[str], origin: str) -> list[str]:
    """A header's names; a column without one is named by its position."""
    names = [field.strip() or f"column{at + 1}" for at, field in enumerate(fields)]
    seen: set[str] = set()
    for name in names:
        if name.casefold() in seen:
            raise Error(f"{origin} has two columns named {name!r}; rename one of them.")
        seen.add(name.casefold())
    return names


def _joined_source(sheets: Sequence[Sheet]) -> Source | None:
    first = sheets[0]
    parts = [
        (s.source, s.kept, [list(s.columns).index(s.column(name)) for name in first.columns])
        for s in sheets
        if s.source and first.source and s.source.separator == first.source.separator
    ]

    def read() -> pa.Table:
        tables = [(source.read().select(order), kept) for source, kept, order in parts]
        return stacked([rows if kept is None else rows.take(kept) for rows, kept in tables])

    if len(parts) < len(sheets):
        return None
    return replace(parts[0][0], read=read, database=None, frame=None)


def join(sheets: Sequence[Sheet], name: str) -> Sheet:
    """Sheets with the same columns as one."""
    if len(sheets) == 1:
        return sheets[0]
    starts = np.cumsum([0, *map(len, sheets)])
    locators = [sheet.locate for sheet in sheets]

    def locate(row: int) -> str:
        part = int(np.searchsorted(starts, row, side="right")) - 1
        return locators[part](row - int(starts[part]))

    first = sheets[0]
    columns, written = {}, {}
    for column in first.columns:
        own = [(sheet, sheet.column(column)) for sheet in sheets]
        if all(field in sheet.written for sheet, field in own):
            chunks = (chunk for sheet, field in own for chunk in sheet.written[field].fields.chunks)
            written[column] = Written(pa.chunked_array(chunks, pa.string()))
        spelled = column not in written
        columns[column] = stack(
            [s.text(f) if spelled and f in s.written else s.columns[f] for s, f in own]
        )
    origins = ", ".join([sheet.origin for sheet in sheets[:4]] + ["..."] * (len(sheets) > 4))
    remarks = [remark for sheet in sheets for remark in sheet.remarks]
    return replace(
        first,
        name=name,
        columns=columns,
        written=written,
        locate=locate,
        source=_joined_source(sheets),
        kept=None,
        paths=tuple(dict.fromkeys(path for sheet in sheets for path in sheet.paths)),
        comma_likely=any(sheet.comma_likely for sheet in sheets),
        remarks=(*remarks, f"Read {len(sheets)} parts with the same columns as one: {origins}."),
    )
