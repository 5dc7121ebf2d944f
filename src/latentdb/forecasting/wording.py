"""Times and their distances, as text."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import product

import numpy as np

from latentdb.errors import Error
from latentdb.forecasting.timeline import UNITS
from latentdb.readers.sheet import count
from latentdb.tables import Domain, Floats


def duration(length: float, dated: bool) -> str:
    """Such as "3 days"."""
    if not dated:
        return f"{length:.3g}" if length < 999.5 else f"{length:,.0f}"
    unit = next(
        (
            name
            for name, days in UNITS.items()
            if length >= 1.99 * days or abs(length / days - 1) < 0.01
        ),
        "second",
    )
    return count(round(length / UNITS[unit]), unit)


def _written(form: str, time: float) -> str:
    return datetime.fromisoformat(moment(time, True)).strftime(form)


def spelled_like(times: Sequence[float], domain: Domain, known: Floats, dated: bool) -> list[str]:
    """Further labels for a time key, whose own have the `known` times."""
    ways: list[Callable[[float], str]] = [lambda t: f"{t * (86_400 if dated else 1):.12g}", str]
    days = [f"%Y{mark}%m{mark}%d" for mark in ("-", "/", "")] + ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]
    clocks = "", " %H:%M:%S", " %H:%M", "T%H:%M:%S", "T%H:%M"
    for form in [*map("".join, product(days, clocks)), "%Y-%m", "%Y%m", "%Y"] if dated else ():
        ways.append(partial(_written, form))
    for way in ways:
        if [*map(way, known[:3].tolist())] == domain.labels[:3].tolist():
            return [*map(way, times)]
    raise Error(
        f"SQL cannot go on from a {domain.name} that is spelled like {domain.labels[0]}. "
        "Write dates as 2024-01-31, or use predict."
    )


def moment(time: float, dated: bool) -> str:
    if not dated:
        return f"{time:.12g}"
    text = str(np.datetime64(round(time * 86_400), "s")).replace("T", " ")
    return text.removesuffix(" 00:00:00")
