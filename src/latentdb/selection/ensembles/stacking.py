"""The second stage: a regression on held-out cells over members' scores and count features.

Its result is a weight for each of the members' terms, and one more member, `offsets`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.fitted.scoring import ScoreTerm, over_ranges, terms_of
from latentdb.kernels import threads
from latentdb.likelihoods import parse_likelihood
from latentdb.models import Layout
from latentdb.models.offsets import Keys, Offsets, block_name
from latentdb.selection.ensembles.count_features import (
    Directed,
    Margin,
    margin_features,
    sources,
)
from latentdb.tables import Cells, Database, Floats, Table, distinct
from latentdb.validation.negatives import affordable_facts, negatives
from latentdb.validation.regression import ConditionalLogit, regress
from latentdb.validation.samples import validation_sample
from latentdb.validation.splits import HeldOut, Holdout

RIDGES = (1.0, 1000.0)
"""The least and the most precision of the prior on a feature of unit spread."""
HEAVIEST = 1e8
"""The most that a case outweighs another: a few zeros must not stand for a table of six keys."""
VAST_SHARE = 0.01
"""Where that limit leaves out most zeros, the truths count this much, and the negatives decide."""

Effects = Mapping[tuple[Keys, int], Floats]
"""For a margin and a source, the coefficient of each statistic."""


class Features:
    """Of one table's cells, under members that were fitted to it."""

    def __init__(self, members: Sequence[Member], at: int) -> None:
        self.table = members[0].scorers[at].table
        self.terms: list[ScoreTerm] = [
            t for m in members for t in terms_of(m.scorers[at], m.values)
        ]
        self._directed = [Directed(member, at) for member in members]
        self._margins: dict[tuple[Keys, int], Margin] = {}

    def margin_features(self, keys: Keys, source: int) -> Margin:
        if (keys, source) not in self._margins:
            self._margins[keys, source] = margin_features(self.table, self._directed, keys, source)
        return self._margins[keys, source]

    def margins(self, chosen: Sequence[tuple[Keys, int]]) -> list[Margin]:
        """They are mostly sorting, and so are made side by side."""
        return threads.each(lambda one: self.margin_features(*one), chosen)

    def of(self, cells: Cells, chosen: Sequence[tuple[Keys, int]]) -> Floats:
        """A row for each cell: 1, each term's score, and the chosen count features."""
        margins = self.margins(chosen)
        step = max(1, min(1 << 14, (1 << 22) // max(t.scorer.cell_floats for t in self.terms)))

        def rows(part: slice) -> Floats:
            some = np.ascontiguousarray(cells[:, part])
            columns = [np.ones(some.shape[1]), *(term.scores(some) for term in self.terms)]
            return np.column_stack([*columns, *(one.at(some) for one in margins)]).astype("f4")

        return over_ranges(rows, cells.shape[1], step)


def _choices(
    features: Features,
    chosen: Sequence[tuple[Keys, int]],
    held_out: HeldOut,
    guide: Answerer,
    seed: int,
    work: float,
) -> list[ConditionalLogit]:
    """Whether held-out cells are true; and, of unlisted facts, that each beats its negatives."""
    cases = validation_sample(held_out, guide, seed, work=work)
    if not len(cases.values):  # A small table may be split in more ways than this one.
        return []
    weights = np.minimum(
        cases.weights, HEAVIEST * np.min(cases.weights, initial=np.inf, where=cases.weights > 0)
    )
    if weights.sum() < cases.weights.sum() / 2:
        weights = weights * VAST_SHARE
    parts = [ConditionalLogit.of_truths(features.of(cases.cells, chosen), cases.values, weights)]
    for key in features.table.ranked_keys if held_out.zeroed else ():
        most = affordable_facts(guide, key, work)
        cells, counts, facts = negatives(held_out, guide, key, seed, most)
        if len(counts):
            rows = features.of(cells, chosen).reshape(len(counts), counts.shape[1] + 1, -1)
            weights = np.full(len(counts), facts / len(counts))
            parts.append(ConditionalLogit(rows[:, 1:] - rows[:, :1], counts, weights))
    return parts


def _fit(parts: Sequence[ConditionalLogit], scores: int, repeats: float) -> Floats:
    """The intercept, the scores' weights, which are never negative, and the count features'."""
    truths = parts[0]
    leads = truths.leads[:, 0]
    spreads = (leads * leads[:, :1]).std(axis=0, dtype=float)
    # A count feature that hardly varies must not get a huge weight: new data may make it vary.
    groups = np.r_[0, np.full(scores, 1), np.full(len(spreads) - 1 - scores, 2)]
    units = np.maximum(spreads, np.where(groups == 1, 0.03, 0.3)).astype(np.float32)
    floor, precisions = np.where(groups == 1, 0, -np.inf), np.array([1e-6, 1, 3])
    parts = [replace(part, leads=part.leads / units) for part in parts]
    # From the base rate, since Newton's method would take a step for each unit of its log-odds.
    yes, no = (truths.weights @ (leads[:, 0] == sign) + 1 for sign in (-1, 1))
    theta = np.r_[units[0] * np.log(yes / no), np.zeros(len(units) - 1)]
    for _ in range(3):
        # MacKay's rule: a group's precision is how many of its weights the data decide, over their
        # squares. A case is in several parts, so it says less than they add up to.
        ridge = np.diag(precisions[groups])
        theta = regress(parts, ridge, floor, theta)
        hessian = np.sum([part.slopes(theta)[1:] for part in parts], axis=0, dtype=float)
        decided = repeats * np.linalg.lstsq(hessian + ridge, hessian)[0].diagonal()
        found = np.bincount(groups, decided, 3) / (np.bincount(groups, theta**2, 3) + 1e-9)
        precisions[1:] = np.clip(found[1:], *RIDGES)
    return regress(parts, np.diag(precisions[groups]), floor, theta) / units


def _offsets(database: Database, found: Mapping[int, tuple[Features, Effects]]) -> Member:
    """The member whose margins hold these effects of each table's count features."""
    names = Layout().within(Offsets.name)
    rows, values = {}, {}
    for at, (features, effects) in found.items():
        table, margins, columns = database.tables[at], defaultdict(list), []
        found_margins = features.margins(list(effects))
        for ((keys, source), coefficients), own in zip(effects.items(), found_margins, strict=True):
            margins[keys].append((own.rows, own.statistics @ coefficients))
            inside = [key in keys for key in range(len(table.keys))]
            columns += [(source, n, *inside) for n in range(len(coefficients))]
        name = block_name(names, table)
        rows[name] = np.array(columns, np.int32).reshape(-1, 2 + len(table.keys)).T
        values[name] = np.concatenate([[], *effects.values()])
        for keys, parts in margins.items():
            name, (cells, terms) = block_name(names, table, keys), zip(*parts, strict=True)
            rows[name], places = distinct(np.hstack(cells), [table.shape[key] for key in keys])
            values[name] = np.bincount(places, np.concatenate(terms), rows[name].shape[1])
    recipe = Recipe(
        Offsets(), (parse_likelihood("bernoulli-logit"),) * len(database.tables), (0, 0)
    )
    layout, scorers = recipe.bind(database, rows)
    arrays = {
        name: np.float32(values.get(name, np.zeros(0))).reshape(-1, 1) for name in layout.blocks
    }
    return Member(recipe, layout, scorers, arrays)


def _effects(offsets: Member, table: Table) -> Effects:
    name, effects = block_name(Layout().within(Offsets.name), table), defaultdict(list)
    rows = offsets.layout.blocks[name].rows
    assert rows is not None
    for (source, _, *inside), value in zip(rows.T.tolist(), offsets.values[name], strict=True):
        effects[tuple(np.flatnonzero(inside).tolist()), source].append(value[0])
    return {place: np.array(coefficients) for place, coefficients in effects.items()}


def refresh(database: Database, members: Sequence[Member]) -> list[Member]:
    """The members, with any offsets worked out again for the database that the others now fit."""
    *trained, last = members
    if not isinstance(last.recipe.model, Offsets):
        return list(members)
    old = {scorer.table.name: scorer.table for scorer in last.scorers}
    found = {
        at: (Features(trained, at), _effects(last, table))
        for at, table in enumerate(database.tables)
        if table.name in old
    }
    return [*trained, _offsets(database, found)]


def stack(
    fits: Sequence[tuple[Holdout, Sequence[Member]]],
    calibrators: Sequence[Calibrator],
    seed: int,
    work: float,
) -> tuple[list[list[Member]], list[Calibrator]]:
    """Each holdout's members with their offsets, and the links that weigh their terms.

    Tables that do not hold facts keep their `links`, and so the first member's answers.
    """
    count, weighed = len(fits[0][1]), []
    stacked: list[dict[int, tuple[Features, Effects]]] = [{} for _ in fits]
    even = [Calibrator((1 / count,) * count)] * len(calibrators)
    for at, (table, calibrator) in enumerate(
        zip(fits[0][0].training.tables, calibrators, strict=True)
    ):
        if table.kind != "facts" or not any(
            len(holdout.held_out[at].listed) for holdout, _ in fits
        ):
            weighed.append(replace(calibrator, weights=(1.0,) + (0.0,) * count))
            continue
        chosen, each = list(sources(table, count, work)), []
        features = [Features(members, at) for _, members in fits]
        for (holdout, members), own in zip(fits, features, strict=True):
            guide = answerers(holdout.training, members, even)[at]
            each.append(_choices(own, chosen, holdout.held_out[at], guide, seed, work))
        scores = len(features[0].terms)
        parts = [part for own in each for part in own]
        theta = _fit(parts, scores, len(parts) / sum(map(bool, each)))
        sizes = [scores, *(features[0].margin_features(*one).statistics.shape[1] for one in chosen)]
        weights, *coefficients, _ = np.split(theta[1:], np.cumsum(sizes))
        for found, own in zip(stacked, features, strict=True):
            found[at] = own, dict(zip(chosen, coefficients, strict=True))
        margins = max(len({keys for keys, _ in chosen}), 1)
        weighed.append(Calibrator((*weights.tolist(), *[1.0] * margins)))
    return [
        [*members, _offsets(holdout.training, found)]
        for (holdout, members), found in zip(fits, stacked, strict=True)
    ], weighed
