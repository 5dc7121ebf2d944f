"""Fitting a column's candidates, each on every fold, and stopping them where all folds agree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentdb.columns.folds import Fold
from latentdb.columns.inputs import Inputs, weight_of
from latentdb.columns.network import Network, descend, ridges, softmax
from latentdb.columns.predictor import ClassPredictor, Expert, Learner, NumberPredictor
from latentdb.features.votes import LowRank
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.trees import Examples, Growth, Loss, grow

FEWEST_ROWS = 16
MOST_TREE_CLASSES = 32
"""Each class has trees of its own, so more than this are left to the ranker and the network."""
MOST_PAIRS = 100_000

Stages = tuple[Callable[[int], Learner], Floats]
"""A learner at each stage of its fit, and the held-out loss there."""


def _judged(networks: Iterable[Network], fold: Fold) -> Stages:
    found, z, y = list(networks), fold.encoded[2], fold.examples[1][1]

    def loss(network: Network) -> float:
        out = network.forward(z)[-1]
        if fold.skewed and network.layers:
            out = fold.skewed.from_logarithms(out)
        if not fold.classes:
            return float(np.mean((out[:, 0] - y) ** 2))
        return -float(np.log(softmax(out)[np.arange(len(y)), y] + 1e-7).mean())

    return found.__getitem__, np.array([loss(network) for network in found])


def _loss_and_examples(fold: Fold) -> tuple[Loss, Examples, Examples]:
    (x, y), (held_out, values) = fold.examples
    if own := fold.skewed:
        return "poisson", (x, own.amounts(y) + 1e-9), (held_out, own.amounts(values))
    return "log_loss" if fold.classes else "squared_error", (x, y), (held_out, values)


def _descended(fold: Fold, widths: tuple[int, ...], steps: int, budget: Budget) -> Stages:
    (loss, (_, y), _), (encoding, z, _) = _loss_and_examples(fold), fold.encoded
    sizes = (*widths, max(fold.classes, 1))
    return _judged(descend(encoding, (z, y), loss, sizes, steps, fold.seed, budget.spent), fold)


def linear(fold: Fold, effort: float, budget: Budget) -> Stages:
    if not isinstance(fold.predictor, NumberPredictor):
        return _descended(fold, (), 160, budget)
    (x, y), (encoding, z, _) = fold.examples[0], fold.encoded
    return _judged(ridges(encoding, x, (z, y), fold.predictor.variance), fold)


def network(fold: Fold, effort: float, budget: Budget) -> Stages:
    rows = len(fold.training)
    steps = int(np.clip(effort * min(rows / 12, 11 * rows**0.5), 160, 4000))
    return _descended(fold, (64, 64) if rows > 2000 else (32, 32), steps, budget)


def growth_for(rows: int, features: int, outputs: int, effort: float) -> Growth:
    """Small data gets small trees. Steps are longer where the rows are many, or where each class
    needs trees of its own."""
    rate = 0.08 if outputs <= 2 else 0.2
    rate = min(rate * float(np.clip(rows / 20_000, 1, 2)) / effort**0.5, 0.3)
    return Growth(
        rounds=int(30 / rate),
        rate=rate,
        leaves=int(np.clip(rows**0.5 / 3, 4, 48 if outputs <= 2 else 24)),
        least_rows=int(np.clip(rows / 100, 3, 20)),
        feature_share=0.5 if features > 8 else 1.0,
        patience=int(1 / rate) + 2,
    )


def trees(fold: Fold, effort: float, budget: Budget) -> Stages:
    loss, (x, y), held_out = _loss_and_examples(fold)
    # Every class needs a row, so one that this fold lacks gets a blank one.
    if len(lacking := np.setdiff1d(np.arange(fold.classes), y)):
        x = np.vstack([x, np.full((len(lacking), x.shape[1]), np.nan, x.dtype)])
    growth = growth_for(len(x), x.shape[1], fold.classes, effort)
    forest, losses = grow(
        (x, np.append(y, lacking)), held_out, loss, growth, fold.seed, budget.spent
    )
    return forest.after, losses


def with_useful_factors(folds: list[Fold], budget: Budget) -> list[Fold]:
    """With a factor model's score and vectors, its score or neither, as quick trees do best."""
    vote = next(iter(folds[0].predictor.votes), None)
    if not isinstance(vote, LowRank):
        return folds
    ways = [[fold.without_vectors(score) for fold in folds] for score in (False, True)]
    ways += [folds] * (vote.entries > 0)

    def loss(way: list[Fold]) -> float:
        # Shallow copies, so that the designs of the losers are not kept.
        return sum(trees(replace(fold), 0.1, budget)[1].min() for fold in way[:2])

    return min(ways, key=loss)


def ranker(fold: Fold, labels: Any, effort: float, budget: Budget) -> Stages:
    predictor = fold.predictor
    assert isinstance(predictor, ClassPredictor)

    def examples(inputs: Inputs, most: float) -> tuple[Floats, Any]:
        inputs = inputs.take(slice(int(most)))
        slots = predictor.slots(inputs, [])
        pairs, true = predictor.pairs(inputs, slots), slots == labels[inputs.rows, None]
        possible = pairs[..., 0] > 0
        return pairs[possible], np.column_stack([true, ~true.any(axis=1)])[possible].astype(int)

    most = effort * MOST_PAIRS / 13
    x, y = examples(fold.training, most)
    growth = replace(growth_for(len(x) // 8, x.shape[1], 3, effort), least_rows=20)
    forest, losses = grow(
        (x, y), examples(fold.held_out, most / 4), "log_loss", growth, fold.seed, budget.spent
    )
    return forest.after, losses


def best_stage(found: Sequence[Stages]) -> int:
    """On all folds together. One that stopped sooner stays there."""
    longest = max(len(losses) for _, losses in found)
    pooled = sum(np.pad(losses, (0, longest - len(losses)), "edge") for _, losses in found)
    return int(np.nan_to_num(pooled, nan=np.inf).argmin())


def _fitted(
    name: Any, learn: Callable[..., Stages], folds: Sequence[Fold], effort: float, budget: Budget
) -> Expert:
    found = [
        learn(fold, effort, budget.share(1 / (len(folds) - n))) for n, fold in enumerate(folds)
    ]
    stage = best_stage(found)
    return Expert(name, tuple(at(min(stage, len(losses) - 1)) for at, losses in found))


def look_ups(inputs: Inputs) -> list[Expert]:
    def smoothing(weights: Floats) -> float:
        return 0.3 * min(float(np.median(weights[weights > 0])), 1) if weights.any() else 1.0

    return [
        Expert("look-up", vote=at, smoothing=smoothing(weight_of(tally)))
        for at, tally in enumerate(inputs.tallies)
    ]


def fit_experts(folds: Sequence[Fold], labels: Any, effort: float, budget: Budget) -> list[Expert]:
    """The cheapest first, for as long as there is time. `effort` is 1 where time is plenty, and 0
    where only the cheapest is wanted."""
    first, predictor = folds[0], folds[0].predictor
    found = look_ups(first.training)
    if len(first.training) < FEWEST_ROWS or np.ptp(first.outcomes[first.training.rows]) == 0:
        return found
    shortlists = isinstance(predictor, ClassPredictor) and predictor.shortlists
    learners: dict[str, Callable[..., Stages]] = {}
    if predictor.width and not shortlists:
        learners["linear"] = linear
    if predictor.votes and shortlists:
        learners["ranker"] = lambda fold, *rest: ranker(fold, labels, *rest)
    if (
        predictor.width
        and first.classes <= MOST_TREE_CLASSES
        and not (shortlists and predictor.votes)
    ):
        learners["trees"] = trees
    if predictor.width:
        learners["network"] = network
    for at, (name, learn) in enumerate(learners.items()):
        # The first costs less than the screening did, which would otherwise be wasted.
        if at and (not effort or budget.spent()):
            break
        stage = budget.share(1 if at == len(learners) - 1 else 0.7)
        found.append(_fitted(name, learn, folds, max(effort, 0.1), stage))
    return found
