"""One HTML file about a model. It needs no other file, and runs no script."""

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context

from latentdb.answers.summary import sentences
from latentdb.api.model import FittedModel
from latentdb.components.factors import kruskal
from latentdb.reporting import charts, listings
from latentdb.reporting.canvas import COLORS, STYLE, Picture, number
from latentdb.reporting.components import check_model, draw_cp
from latentdb.reporting.groups import Groups, groups_from
from latentdb.reporting.ranks import draw_ranks
from latentdb.spelling import printable
from latentdb.storage.archive import FilePath, replacing
from latentdb.study.diagnostics import at_a_glance
from latentdb.study.ranks import FIGURES
from latentdb.tables import Table

MOST_TABLES, MOST_MAPS, COMPONENTS, FEWEST_MAPPED = 3, 4, 8, 5
OUTLIERS = 3
QUICK_SECONDS, QUICK_CELLS = 3.0, 200_000
"""Surprises take five refits for each table, so only such small fits get them unasked."""


def report(
    model: FittedModel,
    path: FilePath,
    *,
    metadata: Any = None,
    color: str | None = None,
    surprises: bool | None = None,
) -> None:
    """Write a page of what was read and fitted, how good the fit is, and what it found.

    `metadata` and `color` are as for `plot_components`. `surprises` refits the model, so by
    default they are included only if its fit was quick.
    """
    check_model(model)
    groups = groups_from(metadata, color, list(model.database.domains.values()))
    tables = sorted(model.database.tables, key=len, reverse=True)
    featured = tables[:MOST_TABLES]
    open_ended = list(filter(listings.has_gaps, tables))[:MOST_TABLES] or tables[:1]
    refitted = featured if (_is_quick(model, featured) if surprises is None else surprises) else []
    with replacing(path) as file, rc_context(STYLE):  # A bad path is refused before the work.
        summary, forms = model.summary, {t: form for t in featured if (form := kruskal(model, t))}
        page = _template().render(
            summary=summary,
            title=", ".join(dict.fromkeys(model.database.owner(table)[0] for table in tables)),
            table_count=len(tables),
            featured_count=len(featured),
            sentences=[line for line in sentences(model) if not line.startswith("On held-out")],
            remarks=model.database.remarks,
            read=listings.what_was_read(model),
            labels=listings.first_labels(model),
            hidden=listings.on_held_out_cells(model),
            claims=listings.claimed_and_found(model),
            reasons=listings.reasons(model),
            tried=listings.worded(pd.DataFrame(summary.get("tried", []))),
            charts=_charts(model, tables),
            tracks=[
                charts.track(lines, model.database.title(model.database.table(name)))
                for name, lines in list(summary.get("tracks", {}).items())[:MOST_MAPS]
            ],
            relations=[(t, listings.relations(model, t)) for t in tables if t.relation is not None],
            components=[(t, draw_cp(model, t, f, COMPONENTS, groups)) for t, f in forms.items()],
            rank=max((len(weights) for weights, _ in forms.values()), default=0),
            whole=model.components or sum(len(m.recipe.model.parts) for m in model.members) == 1,
            **_diagnostics(model),
            most_components=COMPONENTS,
            maps=list(_maps(model, [t for t in featured if t not in forms], groups)),
            suggestions=[(t, *listings.suggestions(model, t)) for t in open_ended],
            surprises=[(t, *listings.surprises(model, t)) for t in refitted],
        )
        file.write(page.lstrip().encode())


def _diagnostics(model: FittedModel) -> dict[str, Any]:
    found = at_a_glance(model)
    known = (name for name in FIGURES if found.get(name) is not None)
    studied = found and len(found["ranks"]) > 1
    return {
        "diagnostics": {name.replace("_", " "): found[name] for name in known},
        "outliers": found
        and found["labels"]
        .sort_values("residual")[::-1]
        .groupby("key")
        .head(OUTLIERS)
        .sort_values("key", kind="stable"),
        "ranks": draw_ranks(found["ranks"], found["rank"]) if studied else None,
    }


def _is_quick(model: FittedModel, tables: Sequence[Table]) -> bool:
    """A fit that was cut short says nothing of a refit's time, which has no limit."""
    summary = model.summary
    if summary.get("stopped_because") not in ("converged", "no gain on held-out cells"):
        return False
    each = summary.get("seconds", QUICK_SECONDS) / (1 + len(summary.get("tried", [])))
    seconds = max([each, *(seconds for _, seconds, _ in model.history[-1:])])
    small = sum(map(len, model.database.tables)) <= QUICK_CELLS
    return small and seconds * len(tables) < QUICK_SECONDS


def _charts(model: FittedModel, tables: Sequence[Table]) -> dict[str, Picture | None]:
    summary = model.summary
    known, tried = summary.get("curves", {}), summary.get("tried", [])
    curves = dict([(t.name, known[t.name]) for t in tables if t.name in known][: len(COLORS)])
    return {
        "precision_recall": charts.precision_recall(curves) if curves else None,
        "reliability": charts.reliability(curves) if curves else None,
        "progress": charts.progress(model.history),
        "starts": charts.starts(summary.get("starts", [])),
        "loss": charts.against_rank(tried, "hidden_loss", "loss on held-out cells"),
        "stability": charts.against_rank(tried, "stability", "stability"),
    }


def _maps(
    model: FittedModel, tables: Sequence[Table], groups: Groups | None
) -> Iterator[tuple[str, Picture]]:
    domains = [
        *([groups.domain] if groups and tables else []),
        *(d for t in tables for d in t.domains),
    ]
    worthwhile = [domain for domain in dict.fromkeys(domains) if len(domain) >= FEWEST_MAPPED]
    for domain in worthwhile[:MOST_MAPS]:
        if picture := charts.entity_map(model, domain, groups):
            yield domain.name, picture


def _shown(value: Any) -> Any:
    """Every value on the page passes through here, and is then escaped unless it is a picture."""
    if isinstance(value, Markup):
        return value
    if isinstance(value, Picture):
        return Markup(value.svg())
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return number(float(value))
    return printable(value)


def _template() -> Any:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
