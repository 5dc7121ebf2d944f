"""How well a fit does on the cells that were held out from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentdb import metrics
from latentdb.fitted.answerer import Answerer, answerers
from latentdb.fitted.member import Calibrator, Member
from latentdb.tables import Floats, Ints, Kind, Table
from latentdb.validation.calibration import calibrated
from latentdb.validation.samples import (
    HEAVIEST_AT_TOP,
    SCANNING_WORK,
    ValidationSample,
    among_zeros,
    found_at_top,
    validation_sample,
    with_top,
)
from latentdb.validation.splits import HeldOut, Holdout
from latentdb.validation.strata import is_sampled

LOSSES: dict[Kind, str] = {
    "facts": "log_loss",
    "classes": "log_loss",
    "counts": "deviance",
    "measurements": "rmse",
}
"""The figure by which fits of each kind of table are compared."""
MOST_RANKED, MOST_RELATIONS = 2000, 50


def answers_for(answerer: Answerer, held_out: HeldOut, cells: ValidationSample) -> Floats:
    if answerer.table.kind == "classes":
        return answerer.unseen(cells.cells, cells.columns)
    answers = answerer.meaning(cells.scores(answerer))
    # A fit that took a share of the counts for zeros expects that much too little.
    return (
        answers / (1 - held_out.share)
        if held_out.zeroed and answerer.column == "expected"
        else answers
    )


def metrics_of(
    kind: Kind, calibrated: bool, values: Floats, answers: Floats, weights: Floats
) -> dict[str, float]:
    """For classes, the answers are the chances given to the true ones."""
    if not weights.any():
        return {}
    cases = (values, answers, weights)
    if kind == "classes":
        return {"log_loss": metrics.log_loss(*cases)}
    if kind != "facts":
        deviance = (
            metrics.poisson_deviance(*cases) if kind == "counts" else metrics.rmse(*cases) ** 2
        )
        return {"rmse": metrics.rmse(*cases), "mae": metrics.mae(*cases), "deviance": deviance}
    found = {"auprc": metrics.average_precision(*cases), "roc_auc": metrics.roc_auc(*cases)}
    if calibrated:
        found |= {
            "log_loss": metrics.log_loss(*cases),
            "calibration_error": metrics.calibration_error(*cases),
            **metrics.claimed_and_found(*cases),
        }
    return found


def accuracy(answerer: Answerer, cells: ValidationSample) -> float:
    """How often the likeliest class is the true one. A tie counts as a miss."""
    ranks = answerer.ranks(cells.cells, len(cells.cells) - 1, cells.cells[:, :0], cells.columns)
    return float(np.average(ranks == 1, weights=cells.weights))


@dataclass(frozen=True)
class Validation:
    calibrators: tuple[Calibrator, ...]
    """Calibrated."""
    metrics: tuple[dict[str, float], ...]
    curves: tuple[dict[str, list[float]], ...]
    """Precision against recall and frequency against probability, for tables of facts."""
    loss: float
    """That of all tables together: lower is better."""
    cases: tuple[ValidationSample, ...]
    answers: tuple[Floats, ...]
    folds: tuple[Ints, ...]
    """For each table, what its metrics come from, and the holdout of each case."""

    def by_relation(self, at: int, table: Table) -> dict[str, dict[str, float]]:
        """The main metrics of the relations with the most held-out cells, and their number."""
        if table.relation is None:
            return {}
        cases, found = self.cases[at], {}
        relations = cases.cells[table.relation]
        listed = np.bincount(relations[(cases.values != 0) | (table.unlisted == "unknown")])
        for relation in np.argsort(-listed)[: min(np.count_nonzero(listed), MOST_RELATIONS)]:
            own = relations == relation
            parts = (array[own] for array in (cases.values, self.answers[at], cases.weights))
            label = table.domains[table.relation].labels[relation]
            found[label] = {
                "hidden": int(listed[relation]),
                **metrics_of(table.kind, False, *parts),
            }
        return found


def _overall(losses: Sequence[tuple[Kind, float, float, float]]) -> float:
    """From each table's kind, loss, and numbers of held-out cells and of listed ones among them.

    For several, it is the perplexity of a listed cell. A table counts by the root of their number,
    so that a tiny one's luck decides nothing.
    """
    if len(losses) < 2:
        return max(losses[0][1], 1e-300) if losses else np.nan
    nats = [
        loss * cells / listed if LOSSES[kind] == "log_loss" else np.log(max(loss, 1e-300))
        for kind, loss, cells, listed in losses
    ]
    return float(np.exp(np.average(nats, weights=np.sqrt([one[3] for one in losses]))))


Fit = tuple[Holdout, Sequence[Member], Sequence[Calibrator]]


def samples_for(fit: Fit, seed: int, work: float) -> list[ValidationSample]:
    """Each table's validation sample, scored by the fit."""
    holdout, members, calibrators = fit
    pairs = zip(holdout.held_out, answerers(holdout.training, members, calibrators), strict=True)
    return [validation_sample(one, own, seed, work=work).scored_by(own) for one, own in pairs]


def with_tops(
    fit: Fit, samples: Sequence[ValidationSample], work: float, stacked: bool
) -> tuple[list[ValidationSample], bool]:
    """The samples, with the top of each ranking that they would give a table too large to scan;
    and whether each relation should have a curve.

    In a `stacked` fit, a relation whose zeros they happen to lack claims too much, and so comes to
    light.
    """
    holdout, members, calibrators = fit
    samples, by_relation = list(samples), True
    for at, own in enumerate(answerers(holdout.training, members, calibrators)):
        if not is_sampled(own, work):
            continue
        cases, held_out = samples[at], holdout.held_out[at]
        if stacked:
            guide = _guide(own, cases, by_relation=True)
            samples[at] = with_top(cases, held_out, guide, work, heaviest=HEAVIEST_AT_TOP)
        else:
            samples[at], keeps_curves = _with_unstacked_top(cases, held_out, own, work)
            by_relation &= keeps_curves
    return samples, by_relation


def _with_unstacked_top(
    cases: ValidationSample, held_out: HeldOut, answerer: Answerer, work: float
) -> tuple[ValidationSample, bool]:
    """Without count features any number of relations may claim too much, and a few wild rows may
    hold most of the top. So the highest scores are first counted in full, and no other fact is
    trusted that no zero was drawn beside. Curves are kept only if their own top is the better."""
    plain = _guide(answerer, cases, by_relation=False)
    cases = with_top(among_zeros(cases, answerer), held_out, plain, work)
    if answerer.table.relations <= 1:
        return cases, True
    curved = _guide(answerer, cases, by_relation=True)
    both = with_top(cases, held_out, curved, work)
    if found_at_top(both, held_out, curved) > found_at_top(both, held_out, plain):
        return both, True
    return cases, False


def _guide(answerer: Answerer, cases: ValidationSample, by_relation: bool) -> Answerer:
    return answerer.recalibrated(calibrated([(answerer, cases)], by_relation))


def validate(fits: Sequence[Fit], seed: int, work: float = SCANNING_WORK) -> Validation:
    """Calibrate and score fits of one recipe, pooled over their holdouts."""
    return validate_on(fits, [samples_for(fit, seed, work) for fit in fits])


def validate_on(
    fits: Sequence[Fit], samples: Sequence[Sequence[ValidationSample]], by_relation: bool = False
) -> Validation:
    raw = [
        answerers(holdout.training, members, calibrators) for holdout, members, calibrators in fits
    ]
    tables = range(len(raw[0]))
    calibrators = tuple(
        calibrated(
            [(own[at], cells[at]) for own, cells in zip(raw, samples, strict=True)], by_relation
        )
        for at in tables
    )
    raw = [
        answerers(
            holdout.training,
            members,
            [
                replace(pooled, scales=mine.scales)
                for pooled, mine in zip(calibrators, own, strict=True)
            ],
        )
        for holdout, members, own in fits
    ]
    results, curves, losses, validated = [], [], [], []
    for at in tables:
        parts = []
        for fit, own, cells in zip(fits, raw, samples, strict=True):
            answerer, some = own[at], cells[at]
            answers = answers_for(answerer, fit[0].held_out[at], some)
            parts.append((some.cells, some.values, some.weights, answers))
        pooled, values, weights, answers = map(np.hstack, zip(*parts, strict=True))
        folds = np.repeat(np.arange(len(parts)), [len(part[1]) for part in parts])
        validated.append((ValidationSample(pooled, values, weights), answers, folds))
        kind, has_knots = answerer.table.kind, calibrators[at].knots is not None
        results.append(metrics_of(kind, has_knots, values, answers, weights))
        if kind == "classes" and cells[at].weights.any():
            results[-1]["accuracy"] = accuracy(answerer, cells[at])
        curves.append(metrics.curves(values, answers, weights) if has_knots else {})
        if LOSSES[kind] in results[-1]:
            listed = weights @ (values != 0) if answerer.table.unlisted == "zero" else weights.sum()
            losses.append((kind, results[-1][LOSSES[kind]], weights.sum(), max(listed, 1)))
    loss = _overall(losses)
    return Validation(
        calibrators, tuple(results), tuple(curves), loss, *zip(*validated, strict=True)
    )


def monitor_for(holdout: Holdout) -> Callable[[Member], float] | None:
    """A figure that is cheap enough for every pass of `sgd`: 1 − MRR for facts, else the loss."""
    rng, cases = np.random.default_rng(0), []
    for at, held_out in enumerate(holdout.held_out):
        listed = held_out.listed
        usable = listed.values > 0 if held_out.zeroed else np.ones(len(listed), bool)
        most = (
            int(np.clip(3e7 / max(listed.shape), 200, MOST_RANKED))
            if held_out.zeroed
            else 20 * MOST_RANKED
        )
        rows = np.sort(rng.permutation(np.flatnonzero(usable))[:most])
        if len(rows) and (listed.kind == "facts" or not held_out.zeroed):
            true = [table.cells[:, table.values > 0] for table in (held_out.training, listed)]
            cases.append((at, listed.take(rows), held_out.zeroed, np.concatenate(true, axis=1)))

    def figure(member: Member) -> float:
        own, losses = (
            answerers(holdout.training, [member], [Calibrator()] * len(holdout.held_out)),
            [],
        )
        for at, table, zeroed, known in cases:
            if zeroed:
                keys = table.ranked_keys[:2]
                ranks = np.concatenate([own[at].ranks(table.cells, key, known) for key in keys])
                losses.append(1 - np.mean(1 / ranks))
            else:
                weights = table.row_weights + 1e-300
                found = metrics_of(
                    table.kind,
                    False,
                    table.values,
                    own[at].unseen(table.cells, table.columns),
                    weights,
                )
                losses.append(
                    1 - found["roc_auc"] if table.kind == "facts" else found[LOSSES[table.kind]]
                )
        return float(np.exp(np.mean(np.log(np.fmax(losses, 1e-12)))))

    return figure if sum(len(table) for _, table, *_ in cases) >= 100 else None
