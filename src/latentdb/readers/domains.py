"""Numbering labels: making domains, growing them, and finding labels in them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentdb.errors import Error
from latentdb.readers.sheet import quote
from latentdb.readers.sources.frames import is_scalar
from latentdb.readers.text.bins import UNITS, binned, every_bin
from latentdb.readers.text.column import Text, as_column, as_text, canonical, spell, strings, unite
from latentdb.readers.text.dates import DATE_LIKE, mixed_times, written_times
from latentdb.readers.text.numbers import BadLabel, all_numbers, plain_numbers
from latentdb.tables import Domain, Ints

Order = Literal["number", "date"] | None
_NUMBERS: WeakKeyDictionary[Domain, dict[str, int]] = WeakKeyDictionary()
_BY_VALUE: WeakKeyDictionary[Domain, dict[Any, int]] = WeakKeyDictionary()


def _sorting(labels: pa.Array, first: str | None) -> tuple[Ints, Order]:
    """The labels' positions in sorted order: by value for numbers and dates, else as text."""
    by_text = pc.sort_indices(labels).to_numpy().astype(np.intp)
    padding = int(len(labels) > 0 and not labels[by_text[0]].as_py())
    filled = labels.take(by_text[padding:])
    order: Order = None
    values: Any
    if all_numbers(filled):
        values, order = plain_numbers(filled), "number"
    elif (values := written_times(filled, first)) is not None:
        order = "date"
    else:
        return by_text, None
    by_text[padding:] = by_text[padding:][np.argsort(values, kind="stable")]
    return by_text, None if padding else order


def _objects(labels: pa.Array) -> NDArray[np.object_]:
    return labels.to_numpy(zero_copy_only=False)


def _without_empty(labels: pa.Array) -> pa.Array:
    return labels.filter(pc.not_equal(labels, ""))


def _one_spelling(labels: pa.Array, positions: list[Any]) -> tuple[pa.Array, list[Any]]:
    """Merges labels of one value, such as 1.0 and 1, or a day and its midnight."""
    plain = canonical(labels)
    if plain is labels or len((merged := plain.dictionary_encode()).dictionary) == len(labels):
        return labels, positions
    return merged.dictionary, [merged.indices.to_numpy()[at] for at in positions]


def make_domain(
    name: str, texts: Sequence[Text], bin: str | None, padded: bool
) -> tuple[Domain, list[Ints]]:
    """The domain of these columns, and their labels' numbers. "" is kept only if `padded`."""
    sets = [text.labels for text in texts]
    if bin:
        sets.append(every_bin(unite(sets)[0], bin, name))
    labels, positions = unite(sets)
    if not bin:
        labels, positions = _one_spelling(labels, positions)
    leading = next((text.leading for text in texts if text.leading), None)
    ranking, order = _sorting(labels, leading)
    if len(labels) and not padded and not labels[ranking[0]].as_py():
        ranking, order = ranking[1:], _sorting(_without_empty(labels), leading)[1]
    numbers = np.zeros(len(labels), np.int32)
    numbers[ranking] = np.arange(len(ranking))
    if bin and not padded:
        order = "date" if bin in UNITS else "number"
    domain = Domain(name, _objects(labels.take(ranking)), order, bin, leading)
    return domain, [numbers[at] for at in positions[: len(texts)]]


def grow(domain: Domain, texts: Sequence[Text]) -> Domain:
    """The domain with the unseen labels appended; itself if there are none."""
    unseen = [text.labels.filter(numbers_in(domain, text) < 0) for text in texts]
    if not len(new := _without_empty(unite(unseen)[0])):
        return domain
    old = strings(domain.labels)
    if domain.bin:
        new = every_bin(pa.concat_arrays([old, new]), domain.bin, domain.name)
        new = new.filter(pc.invert(pc.is_in(new, old)))
    labels = pa.concat_arrays([old, new.take(_sorting(new, domain.leading)[0])])
    dated = domain.order == "date" and None not in _values(labels, True, domain.leading)
    ordered = dated or (domain.order == "number" and all_numbers(new))
    return replace(domain, labels=_objects(labels), order=domain.order if ordered else None)


def _index(domain: Domain) -> dict[str, int]:
    if domain not in _NUMBERS:
        _NUMBERS[domain] = {label: at for at, label in enumerate(domain.labels.tolist())}
    return _NUMBERS[domain]


def _look_up(index: dict[Any, int], items: Iterable[Any]) -> NDArray[np.int32]:
    return np.fromiter(map(index.get, items, repeat(-1)), np.int32)


def _values(labels: pa.Array, dated: bool, first: str | None) -> list[Any]:
    if dated:
        with suppress(BadLabel):
            if DATE_LIKE.fullmatch(labels[0].as_py()):
                return mixed_times(labels, first).tolist()
        return [None] * len(labels)
    numbers = plain_numbers(labels)
    return np.where(np.abs(numbers) < 2**53, numbers, np.nan).tolist()


def numbers_in(domain: Domain, text: Text) -> NDArray[np.int32]:
    """The number of each of the column's labels, or -1.

    A date finds its label however it is spelled. So does a number that came as a number, such
    as 7 for "007", unless two labels have that value.
    """
    numbers = _look_up(_index(domain), text.labels.to_pylist())
    dated = domain.order == "date" and not domain.bin
    unseen = (numbers < 0) & ~np.asarray(pc.equal(text.labels, ""))
    if unseen.any() and (dated or text.typed or text.canonical is not text.labels):
        if domain not in _BY_VALUE:
            index: dict[Any, int] = {}
            for at, value in enumerate(_values(strings(domain.labels), dated, domain.leading)):
                if value == value:  # not NaN
                    index[value] = -1 if value in index else at
            _BY_VALUE[domain] = index
        values = _values(text.labels.filter(unseen), dated, text.leading or domain.leading)
        numbers[unseen] = _look_up(_BY_VALUE[domain], values)
    return numbers


def as_labels(domain: Domain, values: Any, title: str) -> Text:
    """Values that a question gives, binned as the domain's were."""
    text = replace(as_text(as_column(values)), leading=domain.leading)
    try:
        return binned(text, domain.bin) if domain.bin else text
    except BadLabel as bad:
        label = quote(text.labels[bad.position].as_py())
        raise Error(f"For {title}, {label} {bad.problem}.") from None


def label_numbers(domain: Domain, labels: Any) -> NDArray[np.int32]:
    """Each label's number, or -1. Labels may be text, numbers or dates, and are binned alike."""
    labels = [labels] if is_scalar(labels) else list(labels)
    numbers = _look_up(_index(domain), map(spell, labels))
    if not len(unseen := np.flatnonzero(numbers < 0)):
        return numbers
    text = as_labels(domain, [labels[at] for at in unseen], domain.name)
    numbers[unseen] = numbers_in(domain, text)[text.codes]
    return numbers


def near_twins(domain: Domain) -> list[str]:
    """A remark on labels that differ only in letter case, width or a final full stop."""
    if domain.order or not 1 < len(domain) <= 50_000:
        return []
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(strings(domain.labels), "NFKD")), ".")
    codes = plain.dictionary_encode().indices.to_numpy()
    if not len(twins := np.flatnonzero(np.bincount(codes) > 1)):
        return []
    first, second = map(quote, domain.labels[codes == twins[0]][:2])
    return [
        f"{first} and {second} are different labels of {domain.name}; "
        "if they are one, spell them alike."
    ]
