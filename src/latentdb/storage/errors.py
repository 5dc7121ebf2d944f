"""A table's `Errors` in a model file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentdb.fitted.errors import AboveZero, Errors
from latentdb.likelihoods.predictive import LOG_ODDS
from latentdb.storage.archive import Archive, require
from latentdb.tables import Table


def errors_entry(errors: Errors | None) -> dict[str, Any] | None:
    """JSON has no infinity, so an open end is null."""
    if errors is None:
        return None
    above = errors.above_zero
    return vars(errors) | {
        "bounds": [end if math.isfinite(end) else None for end in errors.bounds],
        "stand_ins": [errors_entry(errors.stand_ins.get(key)) for key in errors.untested],
        "above_zero": above and {"excess": above.excess, "errors": errors_entry(above.errors)},
    }


def read_errors(archive: Archive, entry: Mapping[str, Any] | None, table: Table) -> Errors | None:
    if entry is None:
        return None
    ends = zip(entry["bounds"], (-math.inf, math.inf), strict=True)
    low, high = (open_end if end is None else float(end) for end, open_end in ends)
    unit, mean, scale = map(float, (entry["unit"], *entry["column"]))
    curve = archive.array(entry["curve"], "float64", 2, None)
    slopes = archive.array(entry["slopes"], "float64", None, 3)
    bands = archive.array(entry["bands"], "float64", None)
    quantiles = archive.array(entry["quantiles"], "float64", len(bands) + 2, len(LOG_ODDS))
    untested, keys = tuple(map(int, entry["untested"])), range(len(table.keys))
    sound = (
        table.kind in ("counts", "measurements")
        and low <= high
        and math.isfinite(unit + mean + scale)
        and min(unit, scale, curve.size) > 0
        and all((np.diff(rising) >= 0).all() for rising in (curve[0], bands, quantiles))
        and len(slopes) in (0, len(keys))
        and set(untested) <= set(keys)
    )
    inner = zip(untested, entry.get("stand_ins", ()), strict=False)
    stand_ins = {key: own for key, one in inner if (own := read_errors(archive, one, table))}
    for key, own in stand_ins.items():
        ordered = table.domains[key].order if sound else None
        sound = sound and len(own.slopes) == len(keys) and bool(ordered or not own.slopes.any())
    above = None
    if (inside := entry.get("above_zero")) and (
        own := read_errors(archive, inside["errors"], table)
    ):
        above = AboveZero(archive.array(inside["excess"], "float64", 2, None), own)
        sound = sound and above.excess.size > 0 and own.counts and bool(entry["counts"])
    require(sound, f"the intervals of {table.name} are not sound")
    counts, whole = bool(entry["counts"]), bool(entry["whole"])
    shape = unit, curve, slopes, bands, quantiles
    return Errors(counts, whole, (low, high), *shape, (mean, scale), untested, stand_ins, above)
