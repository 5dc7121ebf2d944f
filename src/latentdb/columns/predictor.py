"""A fitted column: its features, and the experts whose answers are blended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from latentdb.columns.distributions import Classes, Distribution, Numbers
from latentdb.columns.inputs import FOLDS, Inputs, folds_of, tallies, weight_of
from latentdb.columns.network import Network, softmax
from latentdb.columns.target import Target
from latentdb.features.graph import best
from latentdb.features.relational import Feature, matrix
from latentdb.features.view import View, take
from latentdb.features.votes import LowRank, Mask, Vote, one_hot
from latentdb.kernels import threads
from latentdb.tables import Floats, Ints
from latentdb.trees import Forest

SLOTS = 12
"""With more classes than this, only each row's likeliest few are told apart by the experts."""
SKEWED = 0.8
"""The standard deviation, over the mean, above which a column of amounts is skewed."""
CHUNK = 8192

Learner = Forest | Network
Factors = Callable[[Ints, Ints | None], Floats]
"""The factor model's answers for rows: means, or the chances of the labels in each row's slots.
They are NaN for a row that it does not know."""


@dataclass(frozen=True, eq=False)
class Expert:
    name: Literal["linear", "network", "trees", "ranker", "look-up"]
    """A `ranker` is trees over pairs of a row and a label. A `look-up` repeats one vote."""
    models: tuple[Learner, ...] = ()
    """One from each fold; their outputs are averaged."""
    weight: float = 1.0
    vote: int = 0
    smoothing: float = 0.0
    """For a look-up: the weight of the voters that it imagines, who follow the prior."""

    def __call__(self, x: Floats) -> Floats:
        return np.mean([model(x) for model in self.models], axis=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor:
    table: str
    column: str
    features: tuple[Feature, ...] = ()
    votes: tuple[Vote, ...] = ()
    experts: tuple[Expert, ...] = ()
    """With none, it is the baseline: the column's mean, or its classes' shares."""
    factor_weight: float = 0.0

    @property
    def weights(self) -> dict[str, float]:
        """Those of each kind of expert, for the summary."""
        found: dict[str, float] = {"factors": self.factor_weight} if self.factor_weight else {}
        for expert in self.experts:
            found[expert.name] = found.get(expert.name, 0) + expert.weight
        return found

    def inputs(self, target: Target, rows: Ints, voters: Mask | None = None) -> Inputs:
        """`voters` are the rows whose values may be read; by default all known ones."""
        view, folds = target.view, folds_of(target.known if voters is None else voters)
        return Inputs(
            rows,
            matrix(self.features, view, rows),
            tallies(self.votes, view, lambda mask: self._ballots(target, mask), folds, rows),
            take(folds, rows, FOLDS),
            take(target.barred, rows, -1),
            self._priors(target, folds),
        )

    def distribution(self, view: View, rows: Ints, factors: Factors | None = None) -> Any:
        """For rows of the view, as if their own values were blank. Row -1 is wholly blank."""
        inputs = self.inputs(Target(view, self.table, self.column), rows)
        parts = threads.slices(len(rows), -(-len(rows) // CHUNK)) or [slice(0)]
        with threads.limit():
            found = threads.each(lambda part: self.answer(inputs.take(part), factors), parts)
        return type(found[0]).joined(found)  # type: ignore[arg-type]

    def answer(self, inputs: Inputs, factors: Factors | None = None) -> Distribution:
        raise NotImplementedError

    def design(self, inputs: Inputs) -> Floats:
        """What the trees and networks read: the features, and each vote's means and its weight."""
        parts = [inputs.features]
        for tally, vote in zip(inputs.tallies if self._heard else (), self.votes, strict=False):
            means = _shares(tally)
            vectors = means[:, means.shape[1] - _entries(vote) :]
            parts += [means[:, : self._heard], vectors, np.log1p(tally[:, :1])]
        return np.hstack(parts, dtype=np.float32) if parts[1:] else inputs.features

    @property
    def width(self) -> int:
        """That of the design."""
        heard = sum(1 + self._heard + _entries(vote) for vote in self.votes)
        return len(self.features) + (self._heard and heard)

    @property
    def _heard(self) -> int:
        """How many means of a vote are read."""
        return 1

    def outcomes(self, target: Target) -> Any:
        """For each row, what the trees and networks learn to give."""
        raise NotImplementedError

    def _ballots(self, target: Target, voters: Mask) -> Any:
        raise NotImplementedError

    def _priors(self, target: Target, folds: Ints) -> Floats | None:
        return None


def _entries(vote: Vote) -> int:
    """Of vectors, with which its tally ends."""
    return 2 * vote.entries if isinstance(vote, LowRank) else 0


def _shares(tally: Floats) -> Floats:
    return tally[:, 1:] / np.where(tally[:, :1] > 0, tally[:, :1], np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberPredictor(Predictor):
    """The experts answer in standard units, and their weights add up to at most 1."""

    centre: float
    unit: float
    fences: tuple[float, float]
    """Values beyond these are learnt as if they lay on them."""
    limits: tuple[float, float]
    whole: bool
    errors: Floats
    """See `Numbers.errors`."""
    stand_in: str = ""
    """The expert whose answer a look-up repeats where it has no voters."""
    spread: tuple[Forest, ...] = ()
    """They give the logarithm of the typical size of a row's error."""
    widening: Floats | None = None
    """For each feature and then each vote: a further factor on that size, where it is absent."""

    def widened(self, absent: Mask) -> Floats:
        factors = 1 if self.widening is None else self.widening
        return (absent * factors).max(axis=1, initial=1.0)

    def standard(self, values: Floats) -> Floats:
        return (np.clip(values, *self.fences) - self.centre) / self.unit

    @property
    def skewed(self) -> bool:
        """Whether these are amounts of very different sizes, whose causes tend to multiply.

        Trees and networks then give the logarithm of an amount over the mean.
        """
        return self.limits[0] >= 0 and self.unit > SKEWED * self.centre > 0

    def amounts(self, standard: Floats) -> Floats:
        """As multiples of the mean."""
        return np.maximum(1 + standard * (self.unit / self.centre), 0)

    def variance(self, standard: Floats) -> Floats:
        """How an error is weighed, given the mean: one of some size is worse in a small amount."""
        return self.amounts(standard) + 0.1 if self.skewed else np.ones(len(standard))

    def from_logarithms(self, logs: Floats) -> Floats:
        return self.standard(self.centre * np.exp(np.minimum(logs, 50)))

    def outcomes(self, target: Target) -> Floats:
        return self.standard(target.numbers)

    def _ballots(self, target: Target, voters: Mask) -> Floats:
        values = np.where(voters, self.outcomes(target), 0)
        return np.stack([voters, values], axis=1, dtype=np.float32)

    def opinions(self, inputs: Inputs, design: Floats) -> Floats:
        """Shape (rows, experts)."""
        found = np.zeros((len(inputs), len(self.experts)))
        stand_in = [expert.name == self.stand_in for expert in self.experts]
        for at, expert in enumerate(self.experts):
            own = expert(design) if expert.models else _shares(inputs.tallies[expert.vote])
            logarithmic = self.skewed and expert.name in ("trees", "network")
            found[:, at] = self.from_logarithms(own[:, 0]) if logarithmic else own[:, 0]
        return np.where(np.isnan(found), found[:, stand_in].sum(axis=1, keepdims=True), found)

    def answer(self, inputs: Inputs, factors: Factors | None = None) -> Numbers:
        design = self.design(inputs)
        opinions = self.opinions(inputs, design)
        expected = self.blend(
            opinions, factors(inputs.rows, None) if self.factor_weight and factors else None
        )
        scale = np.ones(len(inputs))
        if self.spread:
            given = self.spread_design(design, opinions, expected)
            scale = np.exp(np.mean([forest(given)[:, 0] for forest in self.spread], axis=0))
        return self.numbers(expected, scale * self.widened(inputs.absent))

    def blend(self, opinions: Floats, factors: Floats | None) -> Floats:
        own = self.centre + self.unit * (opinions @ np.array([e.weight for e in self.experts]))
        if factors is not None:
            own += self.factor_weight * np.nan_to_num(factors - own)
        return np.clip(own, *self.limits)

    def spread_design(self, design: Floats, opinions: Floats, expected: Floats) -> Floats:
        """An error is larger where the experts disagree, and often where the answer is."""
        standard = self.standard(expected)
        weights = np.array([expert.weight for expert in self.experts])
        return np.column_stack([design, standard, np.abs(opinions - standard[:, None]) @ weights])

    def numbers(self, expected: Floats, scale: Floats) -> Numbers:
        return Numbers(expected, self.unit * scale, self.errors, *self.limits, self.whole)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassPredictor(Predictor):
    """log p = log prior + Σ weight·log(an expert's p / prior), normalized over a row's slots."""

    classes: Ints
    """The commonest labels, each an output of the trees and networks. A further one is the rest."""
    shortlists: bool
    """Whether each row has slots of its own, and not the `classes`."""

    def places(self, labels: Ints, size: int) -> Ints:
        """Each label's output."""
        places = np.full(size, len(self.classes))
        places[self.classes] = np.arange(len(self.classes))
        return places[labels]

    def outcomes(self, target: Target) -> Ints:
        return np.where(target.known, self.places(target.labels, target.size), 0)

    def _ballots(self, target: Target, voters: Mask) -> Any:
        if self.shortlists:
            cast = one_hot(np.where(voters, target.labels + 1, -1), target.size + 1)
            return cast + one_hot(np.where(voters, 0, -1), target.size + 1)
        cast = target.labels[:, None] == self.classes
        return np.column_stack([voters, cast & voters[:, None]]).astype(np.float32)

    def _priors(self, target: Target, folds: Ints) -> Floats:
        """Labels not yet seen are together as likely as those seen once (Good and Turing)."""
        voting, size = folds != FOLDS, target.size
        places = folds[voting].astype(np.int64) * size + target.labels[voting]
        counts = np.bincount(places, minlength=(FOLDS + 1) * size).reshape(-1, size)
        counts = counts.sum(axis=0) - counts
        once, never = ((counts == n).sum(axis=1, keepdims=True) for n in (1, 0))
        counts = np.where(counts > 0, counts, np.minimum((once + 0.5) / never.clip(1), 0.5))
        return counts / counts.sum(axis=1, keepdims=True)

    @property
    def _heard(self) -> int:
        """Of two classes, one's share says it all."""
        return 0 if self.shortlists else 1 if len(self.classes) == 2 else len(self.classes)

    def outputs(self, inputs: Inputs) -> list[Floats | None]:
        """For each expert that has an output for each class, their chances."""
        design, direct = self.design(inputs), ("linear", "network", "trees")
        logits = [expert(design) if expert.name in direct else None for expert in self.experts]
        return [
            None if z is None else softmax(np.pad(z, ((0, 0), (z.shape[1] == 1, 0))))
            for z in logits
        ]

    def slots(self, inputs: Inputs, outputs: list[Floats | None]) -> Ints:
        """The labels that the votes and the experts favour most, in each row."""
        assert inputs.priors is not None
        if not self.shortlists:
            slots = np.tile(self.classes, (len(inputs), 1))
            return np.where(slots == inputs.barred[:, None], -1, slots)
        rows, prior = np.arange(len(inputs)), inputs.priors[-1]
        common = np.argsort(-prior, kind="stable")[:SLOTS]
        found: list[Any] = [(rows[:, None], common, 0.1 * prior[common])]
        for chances in (own[:, : len(self.classes)] for own in outputs if own is not None):
            top = np.argpartition(-chances, min(SLOTS, chances.shape[1]) - 1, axis=1)[:, :SLOTS]
            found.append((rows[:, None], self.classes[top], chances[rows[:, None], top]))
        for tally in inputs.tallies:
            own, weights = tally[:, 1:].tocoo(), weight_of(tally)
            found.append((own.row, own.col, own.data / weights[own.row].clip(1e-30)))
        flat = ([part.ravel() for part in np.broadcast_arrays(*one)] for one in found)
        row, label, favour = map(np.concatenate, zip(*flat, strict=True))
        allowed = label != inputs.barred[row]
        entries = favour[allowed], (row[allowed], label[allowed])
        sums = sparse.csr_array(entries, (len(rows), len(prior))).tocoo()
        kept = best(sums.row, sums.data, SLOTS)
        slots, row = np.full((len(rows), SLOTS), -1, np.int32), sums.row[kept]
        slots[row, np.arange(len(row)) - row.searchsorted(row)] = sums.col[kept]
        return slots

    def prior_of(self, inputs: Inputs, slots: Ints) -> Floats:
        """Shape (rows, slots + 1), as all chances over slots are."""
        assert inputs.priors is not None
        own = np.column_stack([slots, inputs.barred])
        found = np.where(own >= 0, inputs.priors[inputs.folds[:, None], own], 0)
        found[:, -1] = 1 - found.sum(axis=1)
        return np.where(found > 1e-12, found, 0)

    def heard(self, tally: Any, slots: Ints) -> Floats:
        """A vote's weight for each slot."""
        if not self.shortlists:
            found = tally[:, 1 : 1 + len(self.classes)] * (slots >= 0)
        else:
            at = np.arange(len(slots)).repeat(SLOTS), slots.ravel() + 1
            found = (tally[at] if len(slots) else np.zeros(0)).reshape(slots.shape) * (slots >= 0)
        return _with_rest(found, weight_of(tally))

    @property
    def pair_width(self) -> int:
        return 3 + 3 * len(self.votes)

    def pairs(self, inputs: Inputs, slots: Ints) -> Floats:
        """Shape (rows, slots + 1, features): what a ranker knows of a row and a label."""
        prior, shares, others = self.prior_of(inputs, slots), [], []
        for tally in inputs.tallies:
            own, weights = self.heard(tally, slots), weight_of(tally)[:, None]
            shares.append(own / np.where(weights > 0, weights, np.nan))
            others += [own, weights]
        rest = np.arange(prior.shape[1]) == slots.shape[1]
        parts = np.broadcast_arrays(prior, rest, np.nansum(shares, axis=0), *shares, *others)
        return np.stack(parts, axis=2, dtype=np.float32)

    def opinions(self, inputs: Inputs, outputs: list[Floats | None], slots: Ints) -> Floats:
        """Shape (experts, rows, slots + 1): log(an expert's chance / the prior)."""
        assert inputs.priors is not None
        prior, overall = self.prior_of(inputs, slots), inputs.priors[-1]
        found = np.zeros((len(self.experts), *prior.shape))
        for own, expert, chances in zip(found, self.experts, outputs, strict=True):
            if chances is not None:
                # The labels of one output share it as their prior does.
                places = self.places(np.arange(len(overall)), len(overall)).clip(
                    max=chances.shape[1] - 1
                )
                parts = take(overall / np.bincount(places, overall)[places], slots, 0)
                own[:] = _with_rest(np.take_along_axis(chances, places[slots], 1) * parts, 1)
            elif expert.name == "ranker":
                odds = expert(self.pairs(inputs, slots).reshape(-1, self.pair_width))
                own[:] = np.exp(-np.logaddexp(0, -odds.reshape(prior.shape))) * (prior > 0)
            else:
                own[:] = self.heard(inputs.tallies[expert.vote], slots) + expert.smoothing * prior
        found /= found.sum(axis=2, keepdims=True).clip(1e-300)
        return np.log(found / prior.clip(1e-300) + 1e-4) * (prior > 0)

    def answer(self, inputs: Inputs, factors: Factors | None = None) -> Classes:
        assert inputs.priors is not None
        outputs = self.outputs(inputs)
        slots = self.slots(inputs, outputs)
        chances = self.blend(
            self.prior_of(inputs, slots),
            self.opinions(inputs, outputs, slots),
            factors(inputs.rows, slots) if self.factor_weight and factors else None,
        )
        return self.classes_of(inputs, slots, chances)

    def blend(self, prior: Floats, opinions: Floats, factors: Floats | None) -> Floats:
        weights = np.array([expert.weight for expert in self.experts])
        own = softmax(np.log(prior.clip(1e-300)) + np.tensordot(weights, opinions, 1))
        if factors is not None:
            theirs = _with_rest(factors, 1) * (prior > 0)
            theirs /= theirs.sum(axis=1, keepdims=True)
            own += self.factor_weight * np.nan_to_num(theirs - own)
        return own

    def classes_of(self, inputs: Inputs, slots: Ints, chances: Floats) -> Classes:
        assert inputs.priors is not None
        return Classes(slots, chances, inputs.barred, inputs.priors[-1])


def _with_rest(parts: Floats, total: Any) -> Floats:
    return np.column_stack([parts, (total - parts.sum(axis=1)).clip(0)])
