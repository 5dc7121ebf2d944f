"""The ways to draw one component along one key: bars, dots, a line, or the top labels."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, NullLocator

from latentdb.readers.positions import positions
from latentdb.reporting.canvas import COLORS, INK, RULE, inches, whole
from latentdb.reporting.groups import Groups
from latentdb.reporting.loadings import Loadings, largest
from latentdb.tables import Floats, Ints

MOST_LABELLED, MOST_GROUPED, TOP_LABELS, MOST_POINTS = 32, 600, 6, 1000
FEWEST_ON_A_LINE, MOST_MARKED = 4, 20
KINDS = {None: ("labels",), "date": ("linear", "labels"), "number": ("linear", "log", "labels")}
"""The axes that labels of each order can have."""
THINGS = re.compile(
    r"(^|[\W_])(id|sample|specimen|subject|patient|participant|donor|replicate|batch)s?"
    r"([\W_]?(id|no|number))?$",
    re.IGNORECASE,
)
"""Keys whose numbers name things. Sorted by group, their neighbours may well be alike."""
PLAIN = "#5b7c9d"


@dataclass(frozen=True, eq=False)
class Panel:
    """`width`, `height` and `foot`, the room for labels under the last row, are in inches."""

    column: Loadings
    groups: Groups | None
    height = 0.75

    @property
    def width(self) -> float:
        return 3.0

    @property
    def foot(self) -> float:
        return 0.4

    def draw(self, axes: Axes, values: Floats, band: Floats | None) -> None:
        raise NotImplementedError

    def label(self, axes: Axes) -> None:
        """Mark the axis under the last row."""

    def colors(self, labels: Ints) -> Any:
        return self.groups.colors_of(labels) if self.groups else PLAIN


def _span(values: Floats, band: Floats | None) -> tuple[float, float]:
    """Limits that take in zero and all that is drawn."""
    drawn = values if band is None else np.append(values, band)
    low, high = min(drawn.min(), 0), max(drawn.max(), 0)
    room = 0.05 * (high - low) or 1
    return low - room, high + room


def _mark_values(axes: Axes, values: Floats, band: Floats | None) -> None:
    axes.axhline(0, color=RULE, linewidth=0.8, zorder=0)
    axes.set(ylim=_span(values, band))
    axes.spines["left"].set_visible(True)
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=7, length=2, pad=1.5)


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
        if domain.order:
            names: Any = positions(domain)
        else:  # term2 before term10
            names = [re.sub(r"\d+", lambda n: n[0].zfill(20), name) for name in domain.labels]
        labels = labels[np.argsort(np.array(names)[labels], kind="stable")]
        if not self.groups:
            return labels
        return labels[np.argsort(self.groups.numbers[labels], kind="stable")]

    @cached_property
    def names(self) -> list[str]:
        """Empty where there is no room for them; the legend then tells the groups."""
        few = len(self.order) <= MOST_LABELLED
        return [whole(label) for label in self.column.domain.labels[self.order]] if few else []

    @property
    def width(self) -> float:
        return float(np.clip(0.125 * len(self.order), 1.5, 4.0 if self.names else 3.4))

    @property
    def upright(self) -> bool:
        return (0.05 + max(map(inches, self.names), default=0)) * len(self.names) < self.width

    @property
    def foot(self) -> float:
        return 0.4 if self.upright else 0.25 + max(map(inches, self.names), default=0)

    def draw(self, axes: Axes, values: Floats, band: Floats | None) -> None:
        values, count = values[self.order], len(self.order)
        corners = _rectangles(np.arange(count, dtype=float), values, 0.75 if self.names else 1)
        colors = self.colors(self.order)
        axes.add_collection(PolyCollection(list(corners), color=colors, linewidths=0.2))
        if band is not None:
            thickness = 0.8 if self.names else 0.2
            axes.vlines(range(count), *band[:, self.order], color=INK, linewidth=thickness)
        axes.set(xlim=(-0.7, count - 0.3))
        _mark_values(axes, values, band)

    def label(self, axes: Axes) -> None:
        turned: Any = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
        style = {} if self.upright else turned
        axes.set_xticks(range(len(self.names)), self.names, size=7.5, **style)
        axes.tick_params(axis="x", length=0)


class Dots(Bars):
    """Every label, where they are too many to name."""

    def draw(self, axes: Axes, values: Floats, band: Floats | None) -> None:
        places = np.arange(len(self.order))
        if band is not None:
            axes.vlines(places, *band[:, self.order], color=PLAIN, alpha=0.35, linewidth=0.4)
        axes.scatter(places, values[self.order], 3, PLAIN, linewidths=0)
        _mark_values(axes, values, band)

    def label(self, axes: Axes) -> None:
        at = np.linspace(0, len(self.order) - 1, 4).astype(int)
        axes.set_xticks(at, list(map(whole, self.column.domain.labels[self.order[at]])), size=7.5)


@dataclass(frozen=True, eq=False)
class Line(Panel):
    """Dates or numbers, at their true distances."""

    logarithmic: bool = False

    def draw(self, axes: Axes, values: Floats, band: Floats | None) -> None:
        # `extend` puts new labels last.
        places = positions(self.column.domain)
        order = np.argsort(places, kind="stable")
        values = values[order]
        # The lowest and highest of each stretch draw the same line as all of its points.
        step = -(-len(values) // MOST_POINTS)
        stretches = np.pad(values, (0, -len(values) % step), "edge").reshape(-1, step)
        ends = np.stack([stretches.argmin(axis=1), stretches.argmax(axis=1)])
        kept = np.unique(ends + np.arange(0, len(values), step))
        x, marker = places[order[kept]], "o" if len(kept) <= MOST_MARKED else None
        if band is not None:
            axes.fill_between(x, *band[:, order[kept]], color=COLORS[0], alpha=0.25, linewidth=0)
        axes.plot(x, values[kept], color=COLORS[0], linewidth=1.1, marker=marker, markersize=2.5)
        if self.logarithmic and x[0] > 0:
            axes.set_xscale("log")
        elif self.logarithmic:  # A control at zero sits just before the lowest dose.
            axes.set_xscale("symlog", linthresh=np.abs(x[x != 0]).min(initial=np.inf), linscale=0.7)
        axes.xaxis.set(major_locator=NullLocator(), minor_locator=NullLocator())
        axes.margins(x=0.02)
        _mark_values(axes, values, band)

    def label(self, axes: Axes) -> None:
        domain = self.column.domain
        places = positions(domain)
        if domain.order == "number" and not self.logarithmic:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axes.xaxis.set_major_formatter("{x:g}")
        elif self.logarithmic:
            low, high = np.log10([places[places > 0].min(), places.max()])
            decades = 10 ** np.arange(np.ceil(low - 1e-9), high + 1e-9)
            marks = decades if len(decades) > 1 else np.sort(places[places > 0])
            marks = np.append(places[places == 0], marks[:: -(-len(marks) // 5)])
            axes.set_xticks(marks, [f"{mark:g}" for mark in marks])
        else:
            aims = places.min() + np.ptp(places) * np.array([0.14, 0.5, 0.86])
            at = np.unique(np.abs(places[:, None] - aims).argmin(axis=0))
            axes.set_xticks(places[at], [day[:16] for day in domain.labels[at]])
        axes.tick_params(axis="x", labelsize=7.5)


class TopLabels(Panel):
    """The labels that are farthest from zero."""

    height = 0.9

    @property
    def width(self) -> float:
        return 1.8 + self.name_room

    @property
    def foot(self) -> float:
        return 0.2

    def draw(self, axes: Axes, values: Floats, band: Floats | None) -> None:
        labels = self.column.domain.labels
        top = largest(np.abs(values), TOP_LABELS + 1)
        # A label that the component does not use is not worth naming.
        top = top[(labels[top] != "") & (np.abs(values[top]) > 1e-3 * abs(values[top[0]]))]
        top = top[:TOP_LABELS]
        if not len(top):
            return
        corners = _rectangles(np.arange(len(top), dtype=float), values[top], 0.7)[..., ::-1]
        axes.add_collection(PolyCollection(list(corners), color=self.colors(top), linewidths=0))
        if band is not None:
            axes.hlines(range(len(top)), *band[:, top], color=INK, linewidth=0.8)
        low, high = _span(values[top], None if band is None else band[:, top])
        for place, label in enumerate(labels[top]):
            axes.text(low, place, whole(label), ha="right", va="center", size=7.5)
        axes.axvline(0, color=RULE, linewidth=0.8)
        peak = values[top[0]]
        axes.set_xticks([0, peak], ["0", f"{peak:.2g}"], size=6.5)
        axes.tick_params(length=2, pad=0.5)
        left = low - (high - low) * self.name_room / (self.width - self.name_room)
        axes.set(xlim=(left, high), ylim=(TOP_LABELS - 0.5, -0.5))

    @cached_property
    def name_room(self) -> float:
        """The width that goes to names, so that every row's bars start in line."""
        sizes = np.abs(self.column.matrix).T
        tops = np.concatenate([largest(size, TOP_LABELS + 1) for size in sizes])
        return max(map(inches, self.column.domain.labels[tops]))


def panel_for(column: Loadings, groups: Groups | None, shared: bool, kind: str | None) -> Panel:
    """`shared` says that several keys have the domain, so its numbers are identifiers."""
    domain = column.domain
    groups = groups if groups and groups.domain is domain else None
    kind = kind or ("labels" if groups else _kind(column, shared))
    if kind != "labels":
        return Line(column, None, kind == "log")
    if len(domain) <= (MOST_GROUPED if groups else MOST_LABELLED):
        return Bars(column, groups)
    # A number is no name worth listing, whereas the spread of a few hundred samples is of use.
    numbered = (
        not shared and (domain.order or THINGS.search(column.title)) and len(domain) <= MOST_GROUPED
    )
    return Dots(column, None) if numbered else TopLabels(column, groups)


def _kind(column: Loadings, shared: bool) -> str:
    domain = column.domain
    if not domain.order or len(domain) < FEWEST_ON_A_LINE:
        return "labels"
    if domain.order == "date" or domain.bin:
        return "linear"
    if shared or THINGS.search(column.title):
        return "labels"
    places = positions(domain)
    order, positive = np.argsort(places), np.sort(places[places > 0])
    if places.min() >= 0 and len(positive) >= FEWEST_ON_A_LINE and positive[-1] > 10 * positive[0]:
        # Doses and the like: the steps are more even on a log scale than on a plain one.
        plain, logs = (np.diff(own) for own in (positive, np.log(positive)))
        if logs.std() / logs.mean() < 0.5 * plain.std() / plain.mean():
            return "log"
    # Whole numbers are identifiers too, unless neighbours resemble one another.
    steps = np.square(np.diff(column.matrix[order], axis=0)).mean(axis=0).sum()
    return "linear" if (places % 1).any() or steps < column.matrix.var(axis=0).sum() else "labels"
