"""A column of metadata, as a colour for each label of one domain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from latentdb.errors import Error
from latentdb.readers.domains import numbers_in
from latentdb.readers.sources import load
from latentdb.readers.sources.layout import Header
from latentdb.reporting.canvas import COLORS, whole
from latentdb.tables import Domain, Ints

OTHER, RANGES = "#b4bcc4", 5


@dataclass(frozen=True, eq=False)
class Groups:
    title: str
    domain: Domain
    numbers: Ints
    """Each label's group."""
    names: list[str]
    colors: list[str]

    def colors_of(self, labels: Ints) -> list[str]:
        return [self.colors[group] for group in self.numbers[labels]]

    def legend(self, figure: Figure, columns: int, **place: Any) -> None:
        patches = [Patch(color=color) for color in self.colors]
        legend = figure.legend(
            patches,
            [f" {whole(name)}" for name in self.names],  # A leading _ would hide an entry.
            ncols=columns,
            title=whole(self.title),
            handlelength=0.9,
            handletextpad=0.4,
            columnspacing=1.2,
            **place,
        )
        legend.get_title().set_fontweight("bold")


def groups_from(metadata: Any, color: str | None, domains: Sequence[Domain]) -> Groups | None:
    """The groups of the domain that the metadata's first column names, or else covers best."""
    if metadata is None:
        if color is not None:
            raise Error("color names a column of metadata. Give that table too, as metadata=.")
        return None
    if isinstance(metadata, Mapping) and all(map(pd.api.types.is_scalar, metadata.values())):
        metadata = pd.Series(metadata)
    if isinstance(metadata, pd.Series):
        metadata = metadata.rename(metadata.name or color or "group").reset_index()
    elif isinstance(metadata, pd.DataFrame) and metadata.index.name not in (None, *metadata):
        metadata = metadata.reset_index()
    sheet, *others = load(metadata, Header(present=True))
    first, *rest = sheet.columns
    if others or not rest:
        raise Error("The metadata must be one table: a column of labels, then what is known.")
    if color is None and len(rest) > 1:
        raise Error(f"Choose a column of the metadata with color=: {', '.join(rest)}.")
    title = rest[0] if color is None else sheet.column(str(color))
    labels, values = sheet.text(first), sheet.text(title)
    found = {domain: numbers_in(domain, labels) for domain in domains}
    shares = {d: np.count_nonzero(at >= 0) / max(len(d), len(at)) for d, at in found.items()}
    if not any(shares.values()):
        raise Error(
            f"No label in the metadata's first column, {first!r}, is in the picture. Put the "
            "labels first, spelled as in the data."
        )
    domain = max(shares, key=lambda d: (shares[d] > 0 and d.name == first, shares[d]))
    rows = found[domain][labels.codes]
    known = (rows >= 0) & ~values.holds("")
    texts = values.labels.to_numpy(zero_copy_only=False)[values.codes[known]]
    own, names, colors = _grouped(pd.Series(texts, dtype=object))
    numbers = np.full(len(domain), len(names))
    numbers[rows[known]] = own
    if (numbers == len(names)).any():
        names, colors = [*names, "other or none"], [*colors, OTHER]
    return Groups(title, domain, numbers, names, colors)


def _grouped(texts: pd.Series) -> tuple[Ints, list[str], list[str]]:
    """Many numbers fall into ranges. Of many names, the rarer get the number after the last."""
    counts, values = texts.value_counts(), pd.to_numeric(texts, errors="coerce").astype(float)
    numeric = np.isfinite(values).all()
    if numeric and values.nunique() > len(COLORS):
        numbers = pd.factorize(pd.qcut(values, RANGES, False, duplicates="drop"), sort=True)[0]
        ends = values.groupby(numbers).agg(["min", "max"]).to_numpy()
        shades = colormaps["viridis"](np.linspace(0, 0.85, len(ends)))
        return numbers, [f"{a:.4g} to {b:.4g}" for a, b in ends], list(map(to_hex, shades))
    names = sorted(counts.index[: len(COLORS)], key=float if numeric else str)
    numbers = pd.Index(names).get_indexer(texts)
    return np.where(numbers < 0, len(names), numbers), names, list(COLORS[: len(names)])
