"""How good answers are. A weight stands for the cells that a sampled one represents."""

import numpy as np

from latentdb.tables import Floats

CALIBRATION_FLOOR = 0.01
"""The sea of smaller probabilities would flatter any model."""


def _by_score(truth: Floats, scores: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The weight of the true cells and of the false ones at each distinct score, from the top."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.nan) != 0)
    weights = np.ones(len(order)) if weights is None else weights[order].astype(float)
    true = np.add.reduceat(weights * truth[order], starts)
    return true, np.add.reduceat(weights, starts) - true


def average_precision(truth: Floats, scores: Floats, weights: Floats | None = None) -> float:
    """The area under the precision-recall curve, by steps. Tied cells enter together."""
    if not np.any(truth):
        return float("nan")
    true, false = _by_score(truth, scores, weights)
    precision = true.cumsum() / np.maximum((true + false).cumsum(), 1e-300)
    return float(true @ precision / true.sum())


def roc_auc(truth: Floats, scores: Floats, weights: Floats | None = None) -> float:
    if np.all(truth) or not np.any(truth):
        return float("nan")
    true, false = _by_score(truth, scores, weights)
    return float(false @ (true.cumsum() - true / 2) / (true.sum() * false.sum()))


def log_loss(truth: Floats, probabilities: Floats, weights: Floats | None = None) -> float:
    p = np.clip(probabilities, 1e-300, 1 - 1e-15)
    return float(-np.average(truth * np.log(p) + (1 - truth) * np.log1p(-p), weights=weights))


def reliability(
    truth: Floats, probabilities: Floats, weights: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """The mean probability, the frequency and the weight of each non-empty one of ten bins."""
    weights = (probabilities > CALIBRATION_FLOOR) * (1.0 if weights is None else weights)
    bins = np.minimum((probabilities * 10).astype(int), 9)
    stated, true, size = (np.bincount(bins, weights * v, 10) for v in (probabilities, truth, 1))
    used = size > 0
    return stated[used] / size[used], true[used] / size[used], size[used].astype(float)


def calibration_error(truth: Floats, probabilities: Floats, weights: Floats | None = None) -> float:
    stated, frequency, size = reliability(truth, probabilities, weights)
    return float(np.average(abs(stated - frequency), weights=size)) if len(size) else float("nan")


def claimed_and_found(truth: Floats, probabilities: Floats, weights: Floats) -> dict[str, float]:
    """Among the likeliest cells: the sum of their probabilities, and how many are true."""
    order = np.argsort(-probabilities)
    cells, *sums = (np.r_[0, (weights * v)[order].cumsum()] for v in (1, probabilities, truth))
    return {
        f"{name}_top_{top}": float(np.interp(top, cells, own))
        for top in (20, 200, 2000)
        for name, own in zip(("claimed", "found"), sums, strict=True)
    }


def rmse(values: Floats, expected: Floats, weights: Floats | None = None) -> float:
    return float(np.sqrt(np.average((values - expected) ** 2, weights=weights)))


def mae(values: Floats, expected: Floats, weights: Floats | None = None) -> float:
    return float(np.average(abs(values - expected), weights=weights))


def poisson_deviance(counts: Floats, expected: Floats, weights: Floats | None = None) -> float:
    """The mean of 2·(x·log(x/μ) − x + μ), with μ at least 10⁻⁷."""
    mean = np.maximum(expected, 1e-7)
    ratio = np.where(counts > 0, counts / mean, 1)
    return float(2 * np.average(counts * np.log(ratio) - counts + mean, weights=weights))


def curves(truth: Floats, probabilities: Floats, weights: Floats) -> dict[str, list[float]]:
    """Precision at fifty levels of recall, and the reliability of ten bins, for plotting."""
    true, false = _by_score(truth, probabilities, weights)
    recall = np.linspace(0.02, 1, 50)
    found = true.cumsum()
    at = found.searchsorted(recall * found[-1] * (1 - 1e-12))
    precision = found[at] / (true + false).cumsum()[at]
    stated, frequency, _ = reliability(truth, probabilities, weights)
    lines = {
        "recall": recall,
        "precision": precision,
        "probability": stated,
        "frequency": frequency,
    }
    return {name: line.round(4).tolist() for name, line in lines.items()}
