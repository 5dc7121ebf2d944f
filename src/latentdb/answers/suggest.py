"""The cells with the highest answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from latentdb.answers import frames
from latentdb.answers.leaders import places
from latentdb.answers.search import HOPELESS, TopK
from latentdb.errors import Error
from latentdb.features.implied import implications, implied
from latentdb.fitted.answerer import Answerer
from latentdb.fitted.listing import Mask
from latentdb.forecasting.hints import advice, is_beyond
from latentdb.spelling import nearest
from latentdb.tables import Box, Cells, Domain, Ints, Table, distinct
from latentdb.tables.database import Names

MAX_ROWS = 100_000_000


def suggest(
    answerer: Answerer,
    counts: Mapping[Domain, Ints],
    missing: float | None,
    names: Names,
    where: Mapping[str, Any] | None = None,
    top: int = 20,
    per: str | None = None,
    include_known: bool = False,
    explain: bool = False,
    limit: float = HOPELESS,
    exact: bool = False,
) -> pd.DataFrame:
    table, listing = answerer.table, answerer.listing
    top, key = frames.check_top(top), None if per is None else key_named(table, per)
    limits = label_limits(table, where or {})
    boxes = [part for box in listing.boxes if (part := box.within(limits)).size]
    _check_rows(boxes, top, key)
    # A blank's answer, or a listed cell's, does not rise with z as the others' do.
    blanks_apart = answerer.uses_missing or answerer.searched is not answerer
    known_apart = include_known and answerer.column == "probability"

    def admits(cells: Cells) -> Mask:
        wanted = ~listing.is_stray_loop(cells)
        if known_apart or not include_known:
            wanted &= np.isnan(listing.known(cells))
        return wanted & ~listing.is_blank(cells) if blanks_apart else wanted

    found = [TopK(answerer.searched, top, key, admits).best(boxes, limit, exact)]
    if blanks_apart:
        found.append(listing.blanks[:, within(listing.blanks, limits)])
    if known_apart:
        found.append(table.cells[:, within(table.cells, limits)])
    cells = distinct(np.concatenate(found, axis=1), table.shape)[0]
    merit = answerer.merit(cells)
    answers, known = answerer.given_listing(cells, merit, missing)
    groups = np.zeros(len(answers), np.int32) if key is None else cells[key]
    order = np.lexsort((-merit, -answers, groups))
    order = order[places(groups[order]) < top]
    cells = cells.take(order, axis=1)
    columns: dict[str, Any] = frames.answer_columns(answerer, answers[order], merit[order], cells)
    if include_known:
        columns["known"] = known[order]
    columns["support"] = frames.support(table, cells, counts)
    if implications(table):
        columns["implied"] = ~np.isnan(implied(table, cells))
    if explain:
        columns["because"] = frames.because(answerer, cells, names)
    frame = frames.beside(frames.labelled(table, cells), columns)
    return frames.stating(frames.with_names(frame, table.domain_of, names), missing, answerer)


def key_named(table: Table, name: str) -> int:
    for key, own in enumerate(table.keys):
        if own.casefold() == str(name).strip().casefold():
            return key
    raise Error(f"{table.name} has no key {name!r}; its keys are {', '.join(table.keys)}.")


def label_limits(table: Table, where: Mapping[str, Any]) -> dict[int, Ints]:
    """The label numbers that `where` allows, for each key that it names."""
    from latentdb.readers import label_numbers

    if not isinstance(where, Mapping):
        raise Error(f"where maps keys to labels, as in where={{{table.keys[0]!r}: 'a label'}}.")
    limits: dict[int, Ints] = {}
    for name, wanted in where.items():
        key = key_named(table, name)
        labels = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)
        numbers = label_numbers(table.domains[key], labels)
        if (numbers < 0).any():
            if is_beyond(table.domains[key], name, labels).any():
                raise Error(f"That is later than any known {name}; {advice(table.keys[key])}.")
            raise unseen_label(labels[numbers.argmin()], table.keys[key], [table.domains[key]])
        limits[key] = np.union1d(limits[key], numbers) if key in limits else numbers
    return limits


def unseen_label(label: Any, what: str, domains: Sequence[Domain]) -> Error:
    hint = nearest(str(label), (other for domain in domains for other in domain.labels))
    hint = hint or " Check its spelling, or add it by `extend`."
    return Error(f"The model has no {what} {str(label)!r}.{hint}")


def within(cells: Cells, limits: Mapping[int, Ints]) -> NDArray[np.bool_]:
    """Whether each cell's labels, for each key in `limits`, are among the given ones."""
    inside = np.ones(cells.shape[1], bool)
    for key, labels in limits.items():
        inside &= np.isin(cells[key], labels)
    return inside


def _check_rows(boxes: Sequence[Box], top: int, per: int | None) -> None:
    groups = 1 if per is None else max((box.shape[per] for box in boxes), default=0)
    if min(top * groups, sum(box.size for box in boxes)) > MAX_ROWS:
        raise Error(f"That is more than {MAX_ROWS:,} rows. Lower --top, or narrow with --where.")
