"""Kolda's figure: a row for each component, and a column for each key."""

import textwrap
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes

from latentdb.api.model import FittedModel
from latentdb.components.factors import kruskal
from latentdb.errors import Error
from latentdb.fitted.factors import Kruskal
from latentdb.reporting.canvas import FAINT, STYLE, Picture, inches, number, whole
from latentdb.reporting.groups import Groups, groups_from
from latentdb.reporting.loadings import Loadings, largest, principal_axes
from latentdb.reporting.panels import KINDS, Panel, panel_for
from latentdb.tables import Floats, Table

MOST_COMPONENTS = 100
# The layout is in inches. Matplotlib's own engines take seconds over so many axes.
LEFT, RIGHT, GAP, ROW_GAP, TITLES, LEGEND_ROW = 1.15, 0.3, 0.55, 0.2, 0.4, 0.2


def plot_components(
    model: FittedModel,
    table: str | None = None,
    *,
    metadata: Any = None,
    color: str | None = None,
    top: int = 10,
    bands: Any = None,
    axes: Mapping[str, str] | None = None,
) -> Picture:
    """A Matplotlib figure of the `top` heaviest components of one table.

    `metadata` is a file or frame whose first column holds labels, and `color` the column of it to
    colour them by; or it is a Series or dict from labels to groups. `bands` is what
    `model.bootstrap` returned. `axes` maps keys to "linear", "log" or "labels", in place of the
    guess. A model without CP shows the principal axes of its vectors.
    """
    check_model(model)
    if not isinstance(top, Integral) or not 1 <= top <= MOST_COMPONENTS:
        raise Error(f"top must be a whole number from 1 to {MOST_COMPONENTS}, not {top!r}.")
    own = model.database.table(table)
    groups = groups_from(metadata, color, own.domains)
    kinds = {own.keys[own.key(name)]: kind for name, kind in (axes or {}).items()}
    for name, kind in kinds.items():
        order = own.domains[own.key(name)].order
        if kind not in KINDS[order]:
            raise Error(f"The axis of {name} can be {' or '.join(KINDS[order])}, not {kind!r}.")
    if form := kruskal(model, own):
        return draw_cp(model, own, form, top, groups, bands, kinds)
    if bands is not None:
        raise Error("Bands belong to the components of CP, and this model has none.")
    columns = []
    for domain in dict.fromkeys(own.domains):
        if (matrix := principal_axes(model, domain, top)) is not None:
            keys = (key for key, d in zip(own.keys, own.domains, strict=True) if d is domain)
            columns.append(Loadings(", ".join(keys), domain, matrix))
    if not columns:
        names = " and ".join(str(member.recipe.model) for member in model.members)
        raise Error(f"{names} has no components to draw. Fit with --model cp.")
    count = max(column.matrix.shape[1] for column in columns)
    return _draw(model, columns, dict.fromkeys(range(count), "principal\naxis"), groups, kinds)


def check_model(model: Any) -> None:
    if not isinstance(model, FittedModel):
        raise Error(
            f"Give a model from latentdb.fit or latentdb.load, not a {type(model).__name__}."
        )


def draw_cp(
    model: FittedModel,
    table: Table,
    form: Kruskal,
    top: int,
    groups: Groups | None,
    bands: Any = None,
    kinds: Mapping[str, str] | None = None,
) -> Picture:
    weights, units = form
    heaviest = np.sort(largest(weights, top))

    def band(key: str, unit: Floats) -> Floats | None:
        if bands is None:
            return None
        sides = bands if isinstance(bands, Sequence) else ()
        bounds = [side.get(key, ()) for side in sides if isinstance(side, Mapping)]
        if [np.shape(bound) for bound in bounds] != [unit.shape] * 2:
            raise Error("bands must be what this model's `bootstrap` returned.")
        return np.array(bounds)[..., heaviest]

    columns = [
        Loadings(key, domain, unit[:, heaviest], band(key, unit))
        for key, domain, unit in zip(table.keys, table.domains, units, strict=True)
    ]
    notes = {int(at): f"weight\n{number(weights[at])}" for at in heaviest}
    return _draw(model, columns, notes, groups, kinds or {})


def _draw(
    model: FittedModel,
    columns: Sequence[Loadings],
    notes: Mapping[int, str],
    groups: Groups | None,
    kinds: Mapping[str, str],
) -> Picture:
    """`notes` has each row's number, and the words under it."""
    keys = [[*table.domains] for table in model.database.tables]
    shared = {domain for own in keys for domain in own if own.count(domain) > 1 or len(keys) > 1}
    if groups and all(column.domain is not groups.domain for column in columns):
        groups = None
    panels = [panel_for(c, groups, c.domain in shared, kinds.get(c.title)) for c in columns]
    lefts = LEFT + np.cumsum([0, *(panel.width + GAP for panel in panels)])
    width, pitch = lefts[-1] - GAP + RIGHT, max(panel.height for panel in panels) + ROW_GAP
    across = max(1, int(width / (0.5 + max(map(inches, groups.names))))) if groups else 1
    legend = LEGEND_ROW * (1.5 + -(-len(groups.names) // across)) if groups else 0
    foot = max(panel.foot for panel in panels)
    lines = max(len(_title(panel).splitlines()) for panel in panels)
    height = legend + TITLES + LEGEND_ROW * (lines - 1) + pitch * len(notes) - ROW_GAP + foot
    with rc_context(STYLE):
        figure = Picture(figsize=(width, height), facecolor="white")
        for row, (name, note) in enumerate(notes.items()):
            bottom = foot + pitch * (len(notes) - 1 - row)
            middle = (bottom + (pitch - ROW_GAP) / 2) / height
            place: Any = {"x": 0.37 / width, "ha": "center"}
            figure.text(y=middle + 0.06 / height, s=str(name), size=12, weight="bold", **place)
            figure.text(y=middle, s=note, va="top", size=7, c=FAINT, **place)
            for panel, left in zip(panels, lefts, strict=False):
                if row < panel.column.matrix.shape[1]:
                    box = np.array([left, bottom, panel.width, pitch - ROW_GAP])
                    _fill(figure.add_axes(tuple(box / ([width, height] * 2))), panel, row)
        if groups:
            groups.legend(figure, across, loc="upper center")
    return figure


def _title(panel: Panel) -> str:
    return textwrap.fill(whole(panel.column.title), int(12 * panel.width))


def _fill(axes: Axes, panel: Panel, row: int) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    band = panel.column.band
    panel.draw(axes, panel.column.matrix[:, row], None if band is None else band[..., row])
    if row == 0:
        axes.set_title(_title(panel), y=1, pad=8)
    if row == panel.column.matrix.shape[1] - 1:
        panel.label(axes)
