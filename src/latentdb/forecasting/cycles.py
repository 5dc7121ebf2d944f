"""The periods in which values repeat, such as the week."""

import numpy as np

from latentdb.forecasting.timeline import UNITS, step_of
from latentdb.tables import Floats, Ints


def phases(times: Floats, period: float, parts: int) -> Ints:
    """Which of the equal parts of a cycle each time falls in, or -1."""
    if (period, parts) == (UNITS["year"], 12):
        days = np.floor(np.nan_to_num(times)).astype(np.int64).astype("datetime64[D]")
        found = days.astype("datetime64[M]").astype(np.int64) % 12
    else:
        found = np.floor(np.nan_to_num(times) / period * parts + 1e-6).astype(np.int64) % parts
    return np.where(np.isnan(times), -1, found).astype(np.int32)


def cycles(times: Floats, values: Floats, dated: bool) -> list[tuple[float, int]]:
    """The periods in which the values may repeat, each with its number of parts.

    Dates have the calendar's. For other times, they are the peaks of the autocorrelation.
    """
    step, span = step_of(times), float(np.ptp(times))
    if dated:
        year = UNITS["year"]
        offered = [(1.0, 24), (7.0, 168), (7.0, 7), (year, 12), (year, 52)]
        return [
            (p, n)
            for p, n in offered
            if 1.5 * p < span and step < 1.6 * p / n * (1 + 2 * (n == 12))
        ]
    places = np.round((times - times.min()) / step).astype(np.int64)
    if not 12 <= places.max() <= 1e6:
        return []
    counts = np.bincount(places)
    changes = np.diff(np.where(counts, np.bincount(places, values) / counts.clip(1), values.mean()))
    spectrum = np.abs(np.fft.rfft(changes - changes.mean(), 2 * len(changes))) ** 2
    alike = np.fft.irfft(spectrum)[: len(changes) // 3 + 1]
    alike = alike / (alike[0] or 1) / (1 - np.arange(len(alike)) / len(changes))
    found, bar = [], max(0.2, 4.5 / len(changes) ** 0.5)
    # A longer period counts only if it repeats more closely than the shorter ones.
    for lag in range(2, len(alike) - 1):
        if alike[lag] > max(bar, alike[lag - 1], alike[lag + 1]):
            found.append((lag * step, lag))
            bar = alike[lag] + 0.2 * (1 - alike[lag])
    return found[-2:]
