"""The ways to draw one component along one key: bars, a line, or the top labels."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from latentdb.readers.text.column import strings
from latentdb.readers.text.dates import parse_times
from latentdb.readers.text.numbers import plain_numbers
from latentdb.reporting.canvas import COLORS, RULE, short
from latentdb.reporting.groups import Groups
from latentdb.reporting.loadings import Loadings, largest
from latentdb.tables import Floats, Ints

MOST_LABELLED, MOST_GROUPED, TOP_LABELS, MOST_POINTS = 32, 600, 6, 1000
FEWEST_ON_A_LINE, MOST_ROUGH = 6, 200
PLAIN = "#5b7c9d"


@dataclass(frozen=True, eq=False)
class Panel:
    """`width`, `height` and `foot`, the room for labels under the last row, are in inches."""

    column: Loadings
    groups: Groups | None
    height = 0.62

    @property
    def width(self) -> float:
        return 3.0

    @property
    def foot(self) -> float:
        return 0.4

    def draw(self, axes: Axes, values: Floats) -> None:
        raise NotImplementedError

    def label(self, axes: Axes) -> None:
        """Mark the axis under the last row."""

    def colors(self, labels: Ints) -> Any:
        return self.groups.colors_of(labels) if self.groups else PLAIN


def _span(values: Floats) -> tuple[float, float]:
    """Limits that take in zero and all the values."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    room = 0.03 * (high - low) or 1
    return low - room, high + room


def _rectangles(places: Floats, values: Floats, thickness: float) -> Floats:
    """The corners of upright bars. One collection draws far faster than a patch for each."""
    across = places[:, None] + thickness * np.array([-0.5, -0.5, 0.5, 0.5])
    return np.stack([across, values[:, None] * [0, 1, 1, 0]], axis=-1)


class Bars(Panel):
    """Every label, group by group."""

    @cached_property
    def order(self) -> Ints:
        domain = self.column.domain
        labels = np.flatnonzero(domain.labels != "")
        if not domain.order:  # term2 before term10
            padded = [
                re.sub(r"\d+", lambda n: n[0].zfill(20), name) for name in domain.labels[labels]
            ]
            labels = labels[np.argsort(padded, kind="stable")]
        if not self.groups:
            return labels
        return labels[np.argsort(self.groups.numbers[labels], kind="stable")]

    @cached_property
    def names(self) -> list[str]:
        """Empty where there is no room for them; the legend then tells the groups."""
        few = len(self.order) <= MOST_LABELLED
        return [short(label, 16) for label in self.column.domain.labels[self.order]] if few else []

    @property
    def width(self) -> float:
        return float(np.clip(0.125 * len(self.order), 1.5, 4.0 if self.names else 3.4))

    @property
    def upright(self) -> bool:
        return 0.075 * max(map(len, self.names), default=0) * len(self.names) < self.width

    @property
    def foot(self) -> float:
        longest = max((min(len(name.encode()), 16) for name in self.names), default=0)
        return 0.4 if self.upright else 0.25 + 0.075 * longest

    def draw(self, axes: Axes, values: Floats) -> None:
        values, count = values[self.order], len(self.order)
        corners = _rectangles(np.arange(count, dtype=float), values, 0.75 if self.names else 1)
        colors = self.colors(self.order)
        axes.add_collection(PolyCollection(list(corners), color=colors, linewidths=0.2))
        axes.axhline(0, color=RULE, linewidth=0.8, zorder=0)
        axes.set(xlim=(-0.7, count - 0.3), ylim=_span(values))

    def label(self, axes: Axes) -> None:
        turned: Any = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
        style = {} if self.upright else turned
        axes.set_xticks(range(len(self.names)), self.names, size=7.5, **style)
        axes.tick_params(length=0)


class Line(Panel):
    """Dates or numbers, at their true distances."""

    @cached_property
    def places(self) -> Floats:
        labels = strings(self.column.domain.labels)
        if self.column.domain.order == "number":
            return plain_numbers(labels)
        return parse_times(labels).astype(np.int64).astype(float)

    def draw(self, axes: Axes, values: Floats) -> None:
        # The lowest and highest of each stretch draw the same line as all of its points.
        step = -(-len(values) // MOST_POINTS)
        stretches = np.pad(values, (0, -len(values) % step), "edge").reshape(-1, step)
        ends = np.stack([stretches.argmin(axis=1), stretches.argmax(axis=1)])
        kept = np.unique(ends + np.arange(0, len(values), step))
        axes.fill_between(self.places[kept], values[kept], color=COLORS[0], alpha=0.12, lw=0)
        axes.plot(self.places[kept], values[kept], color=COLORS[0], linewidth=1.1)
        axes.axhline(0, color=RULE, linewidth=0.8, zorder=0)
        axes.set(ylim=_span(values))
        axes.margins(x=0.01)

    def label(self, axes: Axes) -> None:
        if self.column.domain.order == "number":
            axes.xaxis.set_major_locator(MaxNLocator(5))
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            marks = self.places[0] + np.ptp(self.places) * np.array([0.14, 0.5, 0.86])
            at = np.unique(self.places.searchsorted(marks).clip(max=len(self.places) - 1))
            axes.set_xticks(self.places[at], [day[:16] for day in self.column.domain.labels[at]])
        axes.tick_params(labelsize=7.5)


class TopLabels(Panel):
    """The labels that are farthest from zero."""

    height = 0.9

    @property
    def foot(self) -> float:
        return 0.2

    def draw(self, axes: Axes, values: Floats) -> None:
        labels = self.column.domain.labels
        top = largest(np.abs(values), TOP_LABELS + 1)
        # A label that the component does not use is not worth naming.
        top = top[(labels[top] != "") & (np.abs(values[top]) > 1e-3 * abs(values[top[0]]))]
        top = top[:TOP_LABELS]
        if not len(top):
            return
        corners = _rectangles(np.arange(len(top), dtype=float), values[top], 0.7)[..., ::-1]
        axes.add_collection(PolyCollection(list(corners), color=self.colors(top), linewidths=0))
        low, high = _span(values[top])
        names = [short(label, 22) for label in labels[top]]
        for place, name in enumerate(names):
            axes.text(low, place, name, ha="right", va="center", size=7.5)
        axes.axvline(0, color=RULE, linewidth=0.8)
        share = self.name_share
        axes.set(
            xlim=(low - (high - low) * share / (1 - share), high), ylim=(TOP_LABELS - 0.5, -0.5)
        )

    @cached_property
    def name_share(self) -> float:
        """The share of the width that goes to names, so that every row's bars start in line."""
        sizes = np.abs(self.column.matrix).T
        tops = np.concatenate([largest(size, TOP_LABELS + 1) for size in sizes])
        longest = max(len(label.encode()) for label in self.column.domain.labels[tops])
        return 0.07 * min(max(longest, 1), 22) / self.width


def panel_for(column: Loadings, groups: Groups | None, names_things: bool) -> Panel:
    """`names_things` says that several keys share the domain, so its numbers are identifiers."""
    domain = column.domain
    groups = groups if groups and groups.domain is domain else None
    if not groups and _is_axis(column, names_things):
        return Line(column, None)
    few = len(domain) <= (MOST_GROUPED if groups else MOST_LABELLED)
    return Bars(column, groups) if few else TopLabels(column, groups)


def _is_axis(column: Loadings, names_things: bool) -> bool:
    domain = column.domain
    if not domain.order or len(domain) < FEWEST_ON_A_LINE:
        return False
    if domain.order == "date" or domain.bin:
        return True
    if names_things or len(domain) <= MOST_ROUGH:
        return not names_things
    # Many numbers are identifiers too, unless neighbours resemble one another.
    steps = np.square(np.diff(column.matrix, axis=0)).mean(axis=0).sum()
    return bool(steps < column.matrix.var(axis=0).sum())
