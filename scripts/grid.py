"""Rewrite the grid of docs/models.md, by asking the planner about every combination."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import latentdb
from latentdb.kernels import Device
from latentdb.likelihoods import LIKELIHOODS
from latentdb.models import MODELS
from latentdb.selection.defaults import recipe_for
from latentdb.selection.request import Request
from latentdb.solvers import SOLVERS
from latentdb.training.plan import plan

PAGE = Path(__file__).resolve().parent.parent / "docs" / "models.md"
START, END = "<!-- grid -->\n", "<!-- end -->"


def sample(likelihood: latentdb.Likelihood) -> latentdb.Database:
    """A small graph of the kind that the likelihood is for."""
    ones = (np.random.default_rng(0).random((6, 2, 6)) < 0.5) * 1.0
    table = latentdb.read(ones, keys=["subject", "relation", "object"], kind="facts").table()
    table = replace(
        table.take(table.values > 0),
        kind=likelihood.prefers or likelihood.kinds[0],
        unlisted="zero" if likelihood.valid(np.zeros(1)) else "unknown",
    )
    return latentdb.Database((table,))


def solvers(model: str, likelihood: str) -> tuple[str, ...]:
    """Those that are not refused."""
    ranked, loss = MODELS[model]().with_rank(2), LIKELIHOODS[likelihood]()
    database = sample(loss)

    def works(solver: str) -> bool:
        try:
            options = Request(likelihood=loss, solver=SOLVERS[solver]())
            plan(database, recipe_for(database, ranked, options), Device())
        except latentdb.Error:
            return False
        return True

    return tuple(filter(works, SOLVERS))


def grid() -> str:
    """Models with equal columns share one, and so do likelihoods with equal rows."""
    columns, rows = defaultdict(list), defaultdict(list)
    for model in MODELS:
        columns[tuple(solvers(model, likelihood) for likelihood in LIKELIHOODS)].append(model)
    for likelihood, row in zip(LIKELIHOODS, zip(*columns, strict=True), strict=True):
        rows[row].append(likelihood)

    def line(*cells: list[str] | tuple[str, ...]) -> str:
        texts = (", ".join(f"`{name}`" for name in names) or "none" for names in cells)
        return f"| {' | '.join(texts)} |\n"

    header = "| Likelihood " + line(*columns.values()) + "|---" * (1 + len(columns)) + "|\n"
    return header + "".join(line(names, *row) for row, names in rows.items())


def page() -> str:
    before, _, rest = PAGE.read_text().partition(START)
    return before + START + grid() + rest[rest.index(END) :]


if __name__ == "__main__":
    PAGE.write_text(page())
