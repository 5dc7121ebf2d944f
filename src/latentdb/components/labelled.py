"""A model of one table as an xarray Dataset."""

from typing import Any

import numpy as np

from latentdb.components.factors import kruskal
from latentdb.errors import Error
from latentdb.extras import library
from latentdb.fitted import Ensemble
from latentdb.fitted.scoring import CHUNK_CELLS, ranges
from latentdb.readers.positions import dates_of
from latentdb.readers.text.column import strings
from latentdb.readers.text.numbers import plain_numbers
from latentdb.tables import Box, Domain

MOST_CELLS = 1 << 26


def coordinates(domain: Domain) -> Any:
    """The labels as the numbers or dates that they spell, if they do."""
    if domain.order == "date":
        return dates_of(domain)
    if domain.order != "number":
        return domain.labels
    numbers = plain_numbers(strings(domain.labels))
    if len(np.unique(numbers)) < len(numbers) or not (np.abs(numbers) < 2**53).all():
        return domain.labels
    return numbers if (numbers % 1).any() else numbers.astype(np.int64)


def to_xarray(model: Ensemble, name: str | None, cells: bool) -> Any:
    answerer, xarray = model.answerer(name), library("xarray")
    table, variables = answerer.table, dict[str, Any]()
    if cells:
        box = Box.whole(table.shape)
        if box.size > MOST_CELLS:
            raise Error(f"{table.name} has {box.size:,} cells, too many to hold. Pass cells=False.")
        parts = (box.cells(part.start, part.stop) for part in ranges(box.size, 16 * CHUNK_CELLS))
        answers = [
            answerer.answers(part, model.missing)
            if answerer.column == "probability"
            else answerer.unseen(part)
            for part in parts
        ]
        variables[answerer.column] = table.keys, np.concatenate(answers).reshape(table.shape)
    if form := kruskal(model, table):
        variables["weights"] = "component", form[0]
        for key, unit in zip(table.keys, form[1], strict=True):
            variables[f"{key}_factors"] = (key, "component"), unit
    if not variables:
        raise Error(f"{table.name} has no components of CP. Fit with --model cp.")
    if taken := set(table.keys) & {*variables, "component"}:
        raise Error(f"The Dataset needs the name {taken.pop()!r}, which a key has. Rename that.")
    labels = dict(zip(table.keys, map(coordinates, table.domains), strict=True))
    return xarray.Dataset(variables, labels | ({"component": range(len(form[0]))} if form else {}))
