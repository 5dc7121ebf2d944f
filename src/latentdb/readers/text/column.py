"""A column of text as label numbers, so that all parsing is done once for each distinct label."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.readers.text.numbers import all_numbers
from latentdb.tables import Floats, Ints

Mask = NDArray[np.bool_]
_BLOCK = 1 << 16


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


def as_column(data: Any) -> Column:
    """From an Arrow array, a NumPy array, a pandas series or a list."""
    data = _arrow(data)
    if pa.types.is_floating(data.type):
        return data.to_numpy()
    return _encode(data)


def as_text(column: Column) -> Text:
    return column if isinstance(column, Text) else _encode(_arrow(column))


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
    return Text(codes, labels, typed, declared, _stack_exact([text.exact for text in texts]))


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


def _arrow(source: Any) -> pa.ChunkedArray:
    """Plain Arrow values. Mixed, nested and special ones are spelled one by one."""
    given = isinstance(source, pa.Array | pa.ChunkedArray)
    try:
        data = source if given else pa.array(source, from_pandas=True)
        kind = data.type.value_type if pa.types.is_dictionary(data.type) else data.type
    except (pa.ArrowException, OverflowError, TypeError):
        kind = None
    if kind is None or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        items = source.to_pylist() if given else source
        return pa.chunked_array([strings([spell(item) for item in items])])
    if pa.types.is_string_view(kind) or pa.types.is_null(kind):
        kind = pa.large_string()
    elif pa.types.is_binary_view(kind):
        kind = pa.large_binary()
    elif pa.types.is_float16(kind):
        kind = pa.float32()
    if pa.types.is_dictionary(data.type):
        data = data.cast(pa.dictionary(pa.int32(), kind))
    return (pa.chunked_array([data]) if isinstance(data, pa.Array) else data).cast(kind)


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
    typed = pa.types.is_integer(data.type) or pa.types.is_floating(data.type)
    exact = pa.DictionaryArray.from_arrays(codes, values, safe=False)
    text = Text(codes, _spell_all(values), typed, exact=exact)
    if values.null_count or not pa.types.is_integer(data.type):
        # Distinct values may share a spelling (null and "", 0.0 and -0.0), so always merge.
        merged = tidy(text.labels.fill_null("")).dictionary_encode()
        if len(merged.dictionary) < len(values):
            codes = merged.indices.to_numpy()[codes]
        return replace(text, codes=codes, labels=merged.dictionary)
    return text


def _spell_all(values: pa.Array) -> pa.Array:
    kind = values.type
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
