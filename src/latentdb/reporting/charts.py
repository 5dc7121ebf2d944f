"""The report's small charts. Each is drawn under `rc_context(STYLE)`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, NullFormatter

from latentdb.api.model import FittedModel
from latentdb.reporting.canvas import COLORS, FAINT, RULE, Picture, inches, short
from latentdb.reporting.groups import Groups
from latentdb.reporting.loadings import plane
from latentdb.tables import Domain, Floats

Curves = Mapping[str, Mapping[str, Sequence[float]]]
"""For each table, its lines by name."""
MOST_NAMED = 25


def _chart(x: str, y: str) -> tuple[Picture, Axes]:
    figure = Picture(figsize=(4.4, 3.0), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_prop_cycle(color=COLORS)
    axes.grid()
    return figure, axes


def _legend(axes: Axes, names: Sequence[str]) -> None:
    if len(names) > 1:
        axes.legend(axes.lines[: len(names)], [f" {short(n, 28)}" for n in names], fontsize=7.5)


def _scale_losses(axes: Axes, losses: Floats) -> None:
    """Logarithmic, where early or poor losses would flatten the rest."""
    if 0 < 20 * np.nanmin(losses) < np.nanmax(losses):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    plain = np.nanmax(np.abs(losses)) < 1e8
    axes.yaxis.set_major_formatter(
        lambda y, _: f"{y:,.9g}" if plain else np.format_float_scientific(y, 6, trim="-")
    )


def progress(history: Sequence[tuple[int, float, float]]) -> Picture | None:
    steps = np.array([step for step in history if np.isfinite(step[2])])
    if len(steps) < 2:
        return None
    figure, axes = _chart("iteration", "loss")
    axes.plot(steps[:, 0], steps[:, 2], marker="o" if len(steps) < 30 else None, markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _scale_losses(axes, steps[:, 2])
    return figure


def track(lines: Mapping[str, Sequence[Any]], title: str) -> Picture:
    """Forecasts against what happened."""
    figure, axes = _chart("time", short(title, 40))
    dated = isinstance(lines["time"][0], str)
    times = np.array(lines["time"], "datetime64[s]" if dated else float)
    for name in ("happened", "forecast"):
        axes.plot(times, np.array(lines[name], float), marker="o" if len(times) < 30 else None)
    if dated:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    _legend(axes, ["happened", "forecast"])
    return figure


def starts(losses: Sequence[float | None]) -> Picture | None:
    ordered = np.sort([loss for loss in losses if loss is not None])
    if len(ordered) < 2:
        return None
    figure, axes = _chart("start, from the best to the worst", "loss")
    axes.plot(np.arange(len(ordered)) + 1, ordered, "o")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _scale_losses(axes, ordered)
    return figure


def _against(curves: Curves, x: str, y: str, titles: tuple[str, str], **style: Any) -> Axes:
    axes = _chart(*titles)[1]
    for lines in curves.values():
        axes.plot(np.array(lines[x], float), np.array(lines[y], float), clip_on=False, **style)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    _legend(axes, list(curves))
    return axes


def precision_recall(curves: Curves) -> Any:
    return _against(curves, "recall", "precision", ("recall", "precision")).figure


def reliability(curves: Curves) -> Any:
    titles = "stated probability", "share that was true"
    axes = _against(curves, "probability", "frequency", titles, marker="o", markersize=4)
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle=":", linewidth=1, zorder=1)
    return axes.figure


def against_rank(
    tried: Sequence[Mapping[str, Any]], figure_name: str, title: str
) -> Picture | None:
    """A dot for each trial, and for each kind of model a line through its best at each rank."""
    trials = pd.DataFrame(tried).reindex(
        columns=["model", "likelihood", "hidden_loss", "stability"]
    )
    names, losses = (trials[name].astype("string").fillna("") for name in ("model", "likelihood"))
    trials = trials.assign(
        rank=pd.to_numeric(names.str.extract(r"\((\d+)")[0]),
        kind=names.str.replace(r"\(\d+\)", "", regex=True) + ", " + losses,
    ).dropna(subset=["rank", "hidden_loss", figure_name])
    if trials["rank"].nunique() < 2:
        return None
    figure, axes = _chart("rank", title)
    kinds = trials.sort_values("hidden_loss").groupby("kind", sort=False)
    for _, own in kinds:
        best = own.drop_duplicates("rank").sort_values("rank")
        (line,) = axes.plot(best["rank"], best[figure_name], marker="o", markersize=4)
        axes.scatter(own["rank"], own[figure_name], 10, line.get_color(), alpha=0.35)
    ranks = np.unique(trials["rank"]).astype(int)
    if ranks[-1] > 12 * ranks[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    marks = ranks[:: 1 + len(ranks) // 12]
    axes.set_xticks(marks, list(map(str, marks)))
    if figure_name == "stability":
        axes.set_ylim(0, 1.05)
    else:
        _scale_losses(axes, trials[figure_name].to_numpy(float))
    _legend(axes, [name for name, _ in kinds])
    return figure


def entity_map(model: FittedModel, domain: Domain, groups: Groups | None) -> Picture | None:
    """The busiest labels in the plane of the first two principal axes."""
    if (found := plane(model, domain)) is None:
        return None
    rows, places = found
    groups = groups if groups and groups.domain is domain else None
    figure = Picture(figsize=(4.4, 4.4 if groups else 3.6), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], xlim=(-0.05, 1.05), ylim=(-0.08, 1.08))
    axes.spines[:].set(visible=True, color=RULE)
    colors = groups.colors_of(rows) if groups else COLORS[0]
    size = 20 if len(rows) < 300 else 6
    axes.scatter(places[:, 0], places[:, 1], s=size, c=colors, alpha=0.55, linewidths=0)
    _name_points(axes, places, domain.labels[rows])
    if groups:
        across = max(1, int(4.4 / (0.5 + max(map(inches, groups.names)))))
        groups.legend(figure, across, loc="outside lower center", fontsize=7.5)
    return figure


def _name_points(axes: Axes, places: Floats, labels: Iterable[str]) -> None:
    """As many names, in order, as fit over, under or beside their points without touching."""
    taken: list[tuple[float, float, float]] = []
    for (x, y), label in zip(places, labels, strict=True):
        name = short(label)
        half = 0.009 * min(len(name.encode()), 20) + 0.008
        inside = min(max(x, half - 0.04), 1.04 - half)
        spots = (inside, y + 0.035), (inside, y - 0.04), (x + half + 0.01, y), (x - half - 0.01, y)
        for u, v in spots:
            clear = all(abs(u - a) > half + other or abs(v - b) > 0.05 for a, b, other in taken)
            if clear and half - 0.05 < u < 1.05 - half:
                axes.text(u, v, name, size=7.5, ha="center", va="center")
                taken.append((u, v, half))
                break
        if len(taken) == MOST_NAMED:
            return
