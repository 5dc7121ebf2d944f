"""A column of text as label numbers, so that all parsing is done once for each distinct label."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.readers.text.dates import DATE_LIKE
from latentdb.readers.text.numbers import (
    Mask,
    all_numbers,
    both_readings,
    is_blank,
    matches,
    number_like,
)
from latentdb.readers.text.quantities import Dates, Numbers
from latentdb.tables import Floats, Ints
from latentdb.tables.records import WHOLE

_BLOCK = 1 << 16
_SAMPLE = 5000
_PROSE = 80
"""The mean length of label above which a column is prose."""


def strings(labels: Iterable[str]) -> pa.Array:
    return pa.array(labels, pa.string())


def mask(flags: pa.Array) -> Mask:
    return flags.to_numpy(zero_copy_only=False)


@dataclass(frozen=True, eq=False)
class Text:
    """Row i holds `labels[codes[i]]`. Labels are distinct, and an empty field is the label ""."""

    codes: NDArray[np.int32]
    labels: pa.Array
    typed: bool = False
    """The source held numbers, so it cannot tell 7 from 007 or 7.0."""
    declared: bool = False
    """The labels are the positions of an axis, and exist even if no row holds them."""
    exact: pa.DictionaryArray | None = None
    """Each row's value in the source's own type. A text file has none."""
    coded: bool = False
    """The source declares the labels to be categories, even if they look like numbers."""
    leading: str | None = None
    """Whether "day" or "month" is first in dates like 1/7/2024, if any data have shown it."""

    def __len__(self) -> int:
        return len(self.codes)

    def label(self, row: int) -> str:
        return self.labels[int(self.codes[row])].as_py()

    def first(self, chosen: Mask) -> int:
        """The first row that holds one of the chosen labels."""
        return int(chosen[self.codes].argmax())

    def holds(self, label: str) -> Mask:
        return self.codes == pc.index(self.labels, label).as_py()

    def number(self, numbers: Ints, out: Ints) -> None:
        """Writes each row's number, given each label's. In blocks, as NumPy widens the codes."""
        for start in range(0, len(self), _BLOCK):
            block = slice(start, start + _BLOCK)
            np.take(numbers, self.codes[block], out=out[block], mode="clip")

    @cached_property
    def filled(self) -> pa.Array:
        """The labels other than the empty one."""
        return self.labels.filter(pc.not_equal(self.labels, ""))

    @property
    def has_gaps(self) -> bool:
        return len(self.filled) < len(self.labels)

    @cached_property
    def numeric(self) -> bool:
        return self.typed or self.declared or all_numbers(self.filled)

    @cached_property
    def rows(self) -> Ints:
        """How many rows hold each label."""
        return np.bincount(self.codes, minlength=len(self.labels))

    @cached_property
    def sample(self) -> "Text":
        """Evenly spaced rows, or all where there are few labels: enough to tell a column's type."""
        if len(self.labels) <= _SAMPLE:
            return self
        return replace(self, exact=None).take(slice(None, None, max(len(self) // _SAMPLE, 1)))

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers.of(self.labels, self.rows)

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, if the first labels are numbers under that one alone."""
        labels = self.labels[:100]
        if not matches(labels, r"\d[.,]\d").any():
            return None
        point, comma = (np.isnan(v).any() for v in both_readings(labels.filter(~is_blank(labels))))
        return None if point == comma else "," if point else "."

    @cached_property
    def dates(self) -> Dates | None:
        return Dates.of(self.labels, self.rows, self.leading)

    @cached_property
    def is_words(self) -> bool:
        """Neither numbers nor dates."""
        labels = self.labels[:101].filter(pc.not_equal(self.labels[:101], ""))[:100]
        if not len(labels) or DATE_LIKE.fullmatch(labels[0].as_py()):
            return False
        return bool(number_like(labels).mean() <= 0.5)

    @property
    def is_text(self) -> bool:
        """Whether the source held text, whatever that spells."""
        kind = pa.string() if self.exact is None else self.exact.type.value_type
        return pa.types.is_string(kind) or pa.types.is_large_string(kind)

    @property
    def mean_length(self) -> float:
        return pc.mean(pc.utf8_length(self.filled)).as_py() or 0

    @property
    def is_prose(self) -> bool:
        return self.mean_length > _PROSE

    @cached_property
    def canonical(self) -> pa.Array:
        return canonical(self.labels)

    def among(self, labels: Sequence[str]) -> Mask:
        return mask(pc.is_in(self.labels, strings(labels)))

    def relabel(self, labels: pa.Array) -> "Text":
        """Each label replaced by its twin in `labels`; those that become equal are merged."""
        if labels.equals(self.labels):
            return self
        merged = labels.dictionary_encode()
        return replace(self, codes=merged.indices.to_numpy()[self.codes], labels=merged.dictionary)

    def take(self, rows: Ints | Mask | slice) -> "Text":
        codes = self.codes[rows]
        if self.declared:
            return replace(self, codes=codes)
        exact = None if self.exact is None else self.exact.take(np.arange(len(self))[rows])
        used = np.zeros(len(self.labels), bool)
        used[codes] = True
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        return replace(self, codes=renumbered[codes], labels=self.labels.filter(used), exact=exact)


Column = Text | Floats
"""Floating-point columns stay as they are, since they are seldom keys. NaN is an empty field."""


@dataclass(frozen=True, eq=False)
class Written:
    """The text of a column that was parsed as floats at once, in case it turns out to be a key."""

    fields: pa.ChunkedArray

    @cached_property
    def text(self) -> Text:
        return untyped(self.fields)


def canonical(labels: pa.Array) -> pa.Array:
    """One spelling for each value, if all are whole numbers or all are times: 1.0 is 1."""

    def all_are(shape: str, mark: str) -> bool:
        if not matches(labels[:8], shape).any() or not pc.match_substring(labels, mark).true_count:
            return False
        return bool(is_blank(labels.filter(~matches(labels, shape))).all())

    if all_are(WHOLE, "."):
        return pc.replace_substring_regex(labels, r"\.0+$", "")
    if all_are(r"^\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+)?$", ":"):
        spaced = pc.replace_substring(labels, "T", " ")
        zeros = r" 00:00(?::00(?:\.0+)?)?$|\.0+$|(\.\d*[1-9])0+$"
        return pc.replace_substring_regex(spaced, zeros, r"\1")
    return labels


def as_column(data: Any) -> Column:
    """From an Arrow array, a NumPy array, a pandas series or a list."""
    data, coded = _arrow(data)
    if pa.types.is_floating(data.type) and not coded:
        return data.to_numpy()
    return replace(_encode(data), coded=coded)


def as_text(column: Column) -> Text:
    return column if isinstance(column, Text) else _encode(_arrow(column)[0])


def untyped(column: Any) -> Text:
    """From text whose source has no types."""
    return replace(as_text(as_column(column)), exact=None)


def stack(columns: Sequence[Column]) -> Column:
    """The rows of several columns, one after another."""
    if not any(isinstance(column, Text) for column in columns):
        return np.concatenate(columns)  # type: ignore[arg-type]
    texts = [as_text(column) for column in columns]
    labels, numbers = unite([text.labels for text in texts])
    codes = np.concatenate([new[text.codes] for new, text in zip(numbers, texts, strict=True)])
    typed, declared = all(t.typed for t in texts), all(t.declared for t in texts)
    exact = _stack_exact([text.exact for text in texts])
    return Text(codes, labels, typed, declared, exact, all(text.coded for text in texts))


def _stack_exact(parts: list[Any]) -> pa.DictionaryArray | None:
    """None where the types differ, so that the labels' spelling decides."""
    if any(part is None or part.type != parts[0].type for part in parts):
        return None
    starts = np.cumsum([0, *(len(part.dictionary) for part in parts)], dtype=np.int32)
    codes = [part.indices.to_numpy() + at for part, at in zip(parts, starts, strict=False)]
    values = pa.concat_arrays([part.dictionary for part in parts])
    return pa.DictionaryArray.from_arrays(np.concatenate(codes), values, safe=False)


def unite(sets: Sequence[pa.Array]) -> tuple[pa.Array, list[NDArray[np.int32]]]:
    """The union of several sets of labels, and where in it each set's labels are."""
    if len(sets) == 1:
        return sets[0], [np.arange(len(sets[0]), dtype=np.int32)]
    codes, labels = _factorize(pa.chunked_array(sets))
    return labels, np.split(codes, np.cumsum([len(labels) for labels in sets])[:-1])


def _converted(source: Any) -> pa.Array | pa.ChunkedArray:
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
        return pa.chunked_array(source)
    data = source if isinstance(source, pa.Array) else pa.array(source, from_pandas=True)
    # Arrow takes the type of the first item, and would cut later times down to their days.
    if (
        data is not source
        and pa.types.is_date(data.type)
        and any(isinstance(i, datetime) for i in source)
    ):
        raise TypeError
    return data


def _arrow(source: Any) -> tuple[pa.ChunkedArray, bool]:
    """Plain Arrow values, and whether they were categories. Odd ones are spelled one by one."""
    given = isinstance(source, pa.Array | pa.ChunkedArray)
    try:
        data = _converted(source)
        coded = pa.types.is_dictionary(data.type)
        kind = data.type.value_type if coded else data.type
    except (pa.ArrowException, OverflowError, TypeError):
        kind, coded = None, False
    if kind is None or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        periods = getattr(kind, "extension_name", "").startswith("pandas.")
        items = (source.to_pandas() if periods else source.to_pylist()) if given else source
        return pa.chunked_array([strings([spell(item) for item in items])]), coded
    if pa.types.is_string_view(kind) or pa.types.is_null(kind):
        kind = pa.large_string()
    elif pa.types.is_binary_view(kind):
        kind = pa.large_binary()
    elif pa.types.is_float16(kind):
        kind = pa.float32()
    if pa.types.is_dictionary(data.type):
        data = data.cast(pa.dictionary(pa.int32(), kind))
    return (pa.chunked_array([data]) if isinstance(data, pa.Array) else data).cast(kind), coded


def spell(item: Any) -> str:
    """A Python value as a label."""
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(item, float | np.floating):
        return "" if np.isnan(item) else str(int(item)) if item.is_integer() else str(item)
    return _spell_bytes(item) if isinstance(item, bytes) else str(item)


def _spell_bytes(item: bytes) -> str:
    """Text where that is plain and survives `tidy`, else hex, so that distinct keys stay apart."""
    text = item.rstrip(b"\0").decode(errors="surrogateescape")
    plain = text and text.isprintable() and text == unicodedata.normalize("NFC", text.strip())
    return text if plain or not item else f"0x{item.hex()}"


def _factorize(data: pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    if not len(data):
        return np.empty(0, np.int32), pa.array([], data.type)
    chunks = data.dictionary_encode(null_encoding="encode").chunks
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def _encode(data: pa.ChunkedArray) -> Text:
    codes, values = _factorize(data)
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_duration)
    typed = any(is_such(data.type) for is_such in numbers)
    exact = pa.DictionaryArray.from_arrays(codes, values, safe=False)
    text = Text(codes, _spell_all(values), typed, exact=exact)
    if values.null_count or not pa.types.is_integer(data.type):
        # Distinct values may share a spelling (null and "", 0.0 and -0.0), so always merge.
        labels = tidy(text.labels.fill_null(""))
        if labels.equals(values):
            return text
        merged = labels.dictionary_encode()
        if len(merged.dictionary) < len(values):
            codes = merged.indices.to_numpy()[codes]
        return replace(text, codes=codes, labels=merged.dictionary)
    return text


def _spell_all(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_duration(kind):
        return _spell_all(pa.array(values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")))
    if pa.types.is_timestamp(kind):
        values = pc.local_timestamp(values) if kind.tz else values
        for unit, coarser in (("day", pa.date32()), ("second", pa.timestamp("s"))):
            if pc.floor_temporal(values, unit=unit).equals(values):
                return values.cast(coarser).cast(pa.string())
    elif pa.types.is_boolean(kind):
        return pc.if_else(values, "True", "False")
    elif pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        whole = (np.abs(numbers) < 2**62) & (numbers == np.floor(numbers))
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, digits, pa.array(numbers, from_pandas=True).cast(pa.string()))
    # A cast would spell bytes by what else their column holds, and so part a key from its twin.
    if kind not in (pa.binary(), pa.large_binary()) and not pa.types.is_fixed_size_binary(kind):
        with suppress(pa.ArrowException):
            return values.cast(pa.string())
    return strings([spell(item) for item in values.to_pylist()])


def tidy(labels: pa.Array) -> pa.Array:
    """Without surrounding spaces or padding, and with each accent in its one composed form."""
    labels = pc.utf8_trim_whitespace(pc.ascii_rtrim(labels, "\0"))
    foreign = pc.invert(pc.string_is_ascii(labels))
    if not foreign.true_count:
        return labels
    composed = [unicodedata.normalize("NFC", label) for label in labels.filter(foreign).to_pylist()]
    return pc.replace_with_mask(labels, foreign, strings(composed))
