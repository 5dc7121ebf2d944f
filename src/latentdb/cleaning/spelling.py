"""Which of a column's labels are misspellings of others.

A rare label is either real, and then spelt in the manner of the column's other labels, or a few
edits away from a commoner one. The two chances are compared, and EM learns how many values are
misspelt and which edits are usual.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from latentdb.cleaning.mixture import CEILING, FLOOR
from latentdb.tables import Floats, Ints

ORDER = 3
"""A character's chance depends on the two before it."""
SOURCES = 8
"""The nearest labels that are kept as a label's possible sources."""
MOST_PAIRS = 20_000_000
"""Of a rare and a common label, that are compared."""
MOST_WEIGHED = 60_000
"""Of the nearest pairs, whose edits are weighed."""
ALPHABET, PRIOR_EDITS = 40, 20
"""Before any are seen, edits are taken to be spread over so many characters, and so many strong."""
EDITS_EACH = 1.5
"""And two labels that are akin, or a label and its misspelling, to be so many edits apart."""
MOST_SLIPS = 3
"""In one misspelling. A wrong character counts once however often it recurs, as from a bad key."""
CROWDED = 0.05
"""Where a real label is this likely to be spelt just so, as among short codes, nearness to another
says nothing against one that recurs."""
STEPS = 8
_DELETE, _SWAP, _RESTYLE = range(3)
"""Edits. Each character has two more: being inserted, and replacing another."""


@dataclass(frozen=True)
class Spellings:
    novelty: Floats
    """For each label, the chance that a row has a new real label and that it is spelt just so."""
    garbled: Floats
    """For each label, the chance that random characters spell it."""
    real: Floats
    """For each label, the chance that it is no misspelling, before its rows are looked at."""
    sources: Ints
    """Shape (labels, SOURCES): the labels that each may be a misspelling of, or -1."""
    chances: Floats
    """For each source, the chance that a misspelling of it is this label."""
    kin: Floats
    """For each source, the chance that a row like its rows has this as a new real label."""
    edits: Counter[int] = field(default_factory=Counter)
    """How often each edit was made."""


def manners(texts: Sequence[str]) -> Any:
    """A function from the labels' weights to each one's chance under two models of the others.

    In words a character follows from those before it, and in codes from its place.
    """
    padded = "".join("\0" * (ORDER - 1) + text + "\0" for text in texts)
    symbols = np.unique(
        np.frombuffer(padded.encode("utf-32-le", "replace"), "u4"), return_inverse=True
    )[1]
    sizes = np.array([len(text) + ORDER for text in texts])
    owners, alphabet = np.repeat(np.arange(len(texts)), sizes), int(symbols.max()) + 1
    places = np.arange(len(symbols)) - (sizes.cumsum() - sizes)[owners]
    at = np.flatnonzero(places >= ORDER - 1)
    owners = owners[at]

    def numbered(codes: Ints) -> tuple[Ints, Ints]:
        """Each code's number, and how often its own label has it."""
        numbers = np.unique(codes, return_inverse=True)[1]
        own = np.unique(numbers * len(texts) + owners, return_inverse=True)[1]
        return numbers, np.bincount(own)[own]

    def level(context: Ints) -> tuple[tuple[Ints, Ints], ...]:
        return numbered(context * alphabet + symbols[at]), numbered(context)

    contexts = [np.zeros(len(at), np.int64)]
    for back in range(1, ORDER):
        contexts.append(contexts[-1] * alphabet + symbols[at - back])
    words = [level(context) for context in contexts]
    codes = [words[0], level(places[at])]

    def spelt(levels: Any, own: Floats) -> Floats:
        chances = np.full(len(at), 1 / max(alphabet, ALPHABET))
        for level in levels:
            seen, total = ((np.bincount(n, own)[n] - times * own).clip(0) for n, times in level)
            smoothing = 1 + np.sqrt(total)
            chances = (seen + smoothing * chances) / (total + smoothing)
        return np.exp(np.bincount(owners, np.log(chances), len(texts)).clip(-600))

    return lambda weights: [spelt(levels, weights[owners]) for levels in (words, codes)]


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def _pairs(texts: Sequence[str], counts: Ints, doubted: Any, trusted: Any) -> tuple[Ints, Ints]:
    """Labels with their nearest commoner ones, grouped by label."""
    from rapidfuzz.distance import OSA
    from rapidfuzz.process import cdist

    order = np.argsort(counts, kind="stable")
    rare = order[doubted[order]][: math.isqrt(MOST_PAIRS) * 4]
    common = order[trusted[order]][::-1][: MOST_PAIRS // max(len(rare), 1)]
    if not len(rare) or not len(common):
        return rare[:0], rare[:0]
    lower = np.array([text.casefold() for text in texts], object)
    distances = cdist(lower[rare], lower[common], scorer=OSA.distance, score_cutoff=99, dtype="u1")
    lengths = np.array([len(text) for text in texts])
    distances[(counts[common] < counts[rare, None]) & trusted[rare, None]] = 255
    distances[common == rare[:, None]] = 255
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :SOURCES]
    distances = np.take_along_axis(distances, nearest, axis=1).astype(int)
    near = distances <= np.minimum(distances[:, :1] + 1, (lengths[rare, None] + 1) * 2 // 3)
    rows, places = np.nonzero(near & (distances < 100))
    kept = np.sort(np.argsort(distances[rows, places], kind="stable")[:MOST_WEIGHED])
    return rare[rows[kept]], common[nearest[rows[kept], places[kept]]]


def _edits(text: str, source: str) -> tuple[list[int], float]:
    """The edits that make the text of the source, and the log-chance of their places."""
    from rapidfuzz.distance import OSA, Levenshtein

    if _folded(text) == _folded(source) != "":
        return [_RESTYLE], 0.0
    steps = Levenshtein.editops(source, text)
    edits = [
        _DELETE if one.tag == "delete" else 3 + 2 * ord(text[one.dest_pos]) + (one.tag == "insert")
        for one in steps
    ]
    if len(steps) == 2 and OSA.distance(source, text) == 1:
        edits = [_SWAP]
    places = math.comb(max(len(source), len(edits)), len(edits))
    return edits, -math.log(places)


class _Pairs:
    """Labels beside their possible sources, with the edits between them."""

    def __init__(self, texts: Sequence[str], label: Ints, source: Ints) -> None:
        found = [_edits(texts[own], texts[other]) for own, other in zip(label, source, strict=True)]
        self.places = np.array([place for _, place in found])
        kinds, columns = np.unique([e for edits, _ in found for e in edits], return_inverse=True)
        rows = np.repeat(np.arange(len(found)), [len(edits) for edits, _ in found])
        self.edits = sparse.csr_array(
            (np.ones(len(rows)), (rows, columns)), (len(found), len(kinds))
        )
        slips = [len({*edits} - {_DELETE}) + edits.count(_DELETE) for edits, _ in found]
        self.slight = np.array(slips) <= MOST_SLIPS
        self.kinds, self.numbers = kinds.tolist(), self.edits.sum(axis=1)
        self.usual = np.where(kinds <= _RESTYLE, 0.15, 0.275 / ALPHABET)

    def chances(self, weights: Floats, elsewhere: Mapping[int, float]) -> Floats:
        """Of each pair's edits, where each is as common as among the weighted pairs and others."""
        seen = self.edits.T @ weights
        stop = (weights.sum() + PRIOR_EDITS / EDITS_EACH) / (seen.sum() + PRIOR_EDITS)
        lengths = np.log(stop) + (self.numbers - 1) * np.log1p(-stop)
        total = seen.sum() + sum(elsewhere.values()) + PRIOR_EDITS
        seen += [elsewhere.get(kind, 0) for kind in self.kinds]
        shares = (seen + PRIOR_EDITS * self.usual) / total
        return np.exp((lengths + self.places + self.edits @ np.log(shares)).clip(-600))


def spellings(
    texts: Sequence[str], counts: Ints, doubted: Any, trusted: Any, elsewhere: Mapping[int, float]
) -> Spellings:
    """`doubted` labels may be misspellings, and `trusted` ones may be their sources.

    `elsewhere` counts the edits in other columns, which the same hands are likely to have typed.
    """
    size, in_manners = len(texts), manners(texts)
    sources, chances = np.full((size, SOURCES), -1), np.zeros((size, SOURCES))
    label, source = _pairs(texts, counts, doubted, trusted)
    relatives, edits = np.zeros((size, SOURCES)), Counter[int]()
    garbled = np.exp(
        -np.log(ALPHABET) * (np.array([len(text) for text in texts]).clip(max=150) + 1)
    )

    def spelt_by(real: Floats) -> Floats:
        ways = np.stack([*in_manners(real), garbled])
        shares = (ways / ways.sum(axis=0)) @ real + 1
        return shares @ ways / shares.sum()

    real = (counts > 0).astype(float)
    spelt = spelt_by(real)
    if len(label):
        pairs, sizes = _Pairs(texts, label, source), np.log2(counts.clip(1)).astype(int)
        blame, kinship, rate, related = np.zeros(len(label)), np.zeros(len(label)), 0.01, 0.1
        # Misspellings resemble each other, so at first those that may be are no models of manner.
        real[label[counts[source] > 5 * counts[label]]] = 0.1
        for _ in range(STEPS):
            # Real labels such as codes are often a few edits apart too, whichever is commoner.
            kin = related * pairs.chances(kinship, {}) * real[source] / real.sum()
            spelt = (1 - related) * spelt_by(real) + np.bincount(label, kin, size)
            # How many real labels, and how many misspellings, would be spelt so and be as common.
            genuine = spelt * (np.bincount(sizes, real)[sizes] - real + 0.3) / 2.0**sizes
            slips = rate * counts[source] * real[source]
            edited = pairs.chances(blame, elsewhere) * pairs.slight
            repeats = slips * np.sqrt(edited)  # People make the same slip again.
            mistaken = (
                slips * edited * (repeats / (1 + repeats)) ** (counts[label] - 1) / (1 + repeats)
            )
            mistaken *= ((spelt * real.sum() < CROWDED) | (counts <= 2))[label]
            total = genuine + np.bincount(label, mistaken, size)
            real, blame = (counts > 0) * genuine / total, mistaken / total[label]
            kinship = (real / spelt)[label] * kin
            rate = float(np.clip((1 - real) @ counts / counts.sum(), FLOOR, CEILING))
            related = (kinship.sum() + 0.1) / (real.sum() + 1)
        first = np.r_[True, label[1:] != label[:-1]]
        slots = np.arange(len(label)) - np.flatnonzero(first)[first.cumsum() - 1]
        again = blame * (counts[label] - 1) / (counts[source] * max(rate, 0.01))
        sources[label, slots], chances[label, slots] = source, np.minimum(edited + again, 1)
        relatives[label, slots] = kin * counts.sum() / counts[source]
        edits.update(dict(zip(pairs.kinds, pairs.edits.T @ blame, strict=True)))
    once = real * (counts == 1)
    new = (counts == 1) * (once.sum() - once + 0.5) / (counts.sum() + 1)
    return Spellings(new * spelt, garbled, real, sources, chances, new[:, None] * relatives, edits)
