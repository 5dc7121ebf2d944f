"""Columns' predictors in a model file. Their fields' declared types say what may be read."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from latentdb.columns.predictor import ClassPredictor, Expert, NumberPredictor, Predictor
from latentdb.columns.target import is_numeric, predictable
from latentdb.features.catalogue import DEPTH, FAR
from latentdb.features.relational import ROW, Aggregate, Join, Parent, Siblings, Value, source
from latentdb.features.vectors import MOST_RANK, RANK, Factor
from latentdb.features.view import View
from latentdb.features.votes import Adjacent, Alike, Linked, LowRank, Peers
from latentdb.forecasting import Events, Forecaster, Unserved, ledger_of
from latentdb.forecasting.streams import Cycle, Stream
from latentdb.storage.archive import Archive, require
from latentdb.tables import Database, Floats, Ints, Records


def predictors_entry(predictors: Mapping[str, Predictor]) -> dict[str, Any]:
    """All their arrays lie in one of each type, since a wide table has tens of thousands."""
    pools: dict[str, list[Any]] = {"int32": [], "float32": [], "float64": []}

    def entry(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            own = {f.name: entry(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"is": type(value).__name__, **own}
        if isinstance(value, np.ndarray):
            pools[value.dtype.name].append(value.ravel())
            return [value.dtype.name, *value.shape]
        return [entry(one) for one in value] if isinstance(value, tuple) else value

    entries = {name: entry(predictor) for name, predictor in predictors.items()}
    arrays = {kind: np.concatenate([np.zeros(0, kind), *parts]) for kind, parts in pools.items()}
    return {"predictors": entries, "arrays": arrays}


_hints = cache(typing.get_type_hints)


class _Reader:
    def __init__(self, archive: Archive, arrays: Mapping[str, str], database: Database) -> None:
        self.pools = {k: archive.array(arrays[k], k, None) for k in ("int32", "float32", "float64")}
        self.records = {records.name: records for records in database.records}

    def read(self, entry: Any, kind: Any, depth: int = 0) -> Any:
        require(depth <= 2 * DEPTH + 12, "a feature is nested too deeply")
        origin, choices = typing.get_origin(kind), typing.get_args(kind)
        if kind == Floats | None:
            return None if entry is None else self.read(entry, Floats, depth)
        if kind in (Ints, Floats):
            pool, *shape = entry
            require((pool == "int32") == (kind == Ints), "an array has the wrong type")
            require(0 < len(shape) <= 2 and min(shape) >= 0, "an array has the wrong shape")
            array, self.pools[pool] = np.split(self.pools[pool], [math.prod(shape)])
            return array.reshape(shape)
        if origin is tuple:
            kinds = choices[:1] * len(entry) if choices[-1] is ... else choices
            return tuple(self.read(*pair, depth + 1) for pair in zip(entry, kinds, strict=True))
        if origin is typing.Literal:
            require(entry in choices, "a feature is of no known kind")
        elif origin in (types.UnionType, typing.Union) or dataclasses.is_dataclass(kind):
            if entry is None and types.NoneType in choices:
                return None
            kind = {one.__name__: one for one in choices or [kind]}[entry["is"]]
            fields = dataclasses.fields(kind)
            own = {
                f.name: self.read(entry[f.name], _hints(kind)[f.name], depth + 1) for f in fields
            }
            entry = kind(**own)
            require(self.is_sound(entry), f"a column's {kind.__name__.lower()} is wrong")
        else:
            right = type(entry) is kind or (kind is float and type(entry) is int)
            require(right and (kind is not float or math.isfinite(entry)), "a setting is wrong")
        return entry

    def target(self, table: str, reference: int) -> str:
        """The table whose rows a foreign key, or `ROW`, names."""
        require(reference >= ROW, "there is no such foreign key")
        return table if reference == ROW else self.records[table].references[reference].table

    def is_sound(self, part: Any) -> bool:
        """Whether it names what exists, and joins rows to rows of the right tables."""
        match part:
            case Value(table, column, form):
                own: Records = self.records[table]
                return column in (own.codes if form == "label" else own.rows.column_names)
            case Factor(table, column, _, loadings, value, usual):
                valued = usual is None or (
                    usual.shape == loadings.shape and self.is_sound(Value(table, value))
                )
                return valued and loadings.ndim == 1 and column in self.records[table].codes
            case LowRank(table, columns, rank, entries):
                bounded = 0 <= rank <= MOST_RANK + 1 and 0 <= entries <= RANK
                return bounded and set(columns) <= self.records[table].codes.keys()
            case Join(table, mine, other, theirs):
                ends = zip(mine, theirs, strict=True)
                return bool(mine) and all(
                    self.target(table, a) == self.target(other, b) for a, b in ends
                )
            case Parent(table, reference, inner):
                return reference >= 0 and self.target(table, reference) == inner.table
            case Aggregate(join, _, inner):
                return inner is None or inner.table == join.other
            case Siblings(table, column, _, inner):
                return self.is_sound(Value(table, column)) and (inner or part).table == table
            case Peers(table, by):
                return all(one.table == table and _is_grouping(one) for one in by)
            case Adjacent(peers, order):
                return order.table == peers.table
            case Linked(table, links, ends, steps):
                return 0 <= steps <= FAR and all(self.target(links, end) == table for end in ends)
            case Alike(join, thing, over):
                placed = thing.table == join.other and (over or join).table == join.table
                return placed and join.own == (ROW,) and _is_grouping(thing)
            case Stream(Join(own=mine) as join, _, value):
                return len(mine) == 1 and (value is None or value.table == join.other)
            case Cycle(period, parts):
                return period > 0 and parts > 0
            case NumberPredictor() | ClassPredictor():
                return _is_whole(part)
        return True


def _is_grouping(feature: Any) -> bool:
    return (own := source(feature)) is not None and own.form == "group"


def _is_whole(predictor: Predictor) -> bool:
    def accepts(model: Any, width: int, outputs: range) -> bool:
        return bool(model.accepts(width)) and model.outputs in outputs

    def fits(expert: Expert) -> bool:
        if expert.name == "look-up":
            return 0 <= expert.vote < len(predictor.votes) and not expert.models
        width, outputs = predictor.width, range(1, 2)
        if isinstance(predictor, ClassPredictor):
            direct = width, range(1, len(predictor.classes) + 2)
            width, outputs = (predictor.pair_width, outputs) if expert.name == "ranker" else direct
        alike = len({model.outputs for model in expert.models}) == 1
        return alike and all(accepts(model, width, outputs) for model in expert.models)

    if isinstance(predictor, NumberPredictor):
        errors, spread = predictor.errors, predictor.spread
        if len(errors) != 2 or errors.shape[1] < 2 or (np.diff(errors) < 0).any():
            return False
        inputs = len(predictor.features) + len(predictor.votes)
        if predictor.widening is not None and predictor.widening.shape != (inputs,):
            return False
        if predictor.unit <= 0 or not all(
            accepts(f, predictor.width + 2, range(1, 2)) for f in spread
        ):
            return False
    factored = any(isinstance(vote, LowRank) for vote in predictor.votes)
    if factored and getattr(predictor, "shortlists", False):
        return False
    own = all(one.table == predictor.table for one in (*predictor.features, *predictor.votes))
    return own and 0 <= predictor.factor_weight <= 1 and all(map(fits, predictor.experts))


def read_predictors(
    archive: Archive, entry: Mapping[str, Any], database: Database
) -> dict[str, Predictor]:
    reader, columns, found = _Reader(archive, entry["arrays"], database), predictable(database), {}
    for name, own in entry["predictors"].items():
        kinds = NumberPredictor | ClassPredictor | Forecaster | Events | Unserved
        predictor = found[name] = reader.read(own, kinds)
        if isinstance(predictor, Events):
            ledger = ledger_of(View(database), database.table(name))
            require(predictor.is_whole(ledger), "a forecast is wrong")
        if isinstance(predictor, Events | Unserved):
            continue
        (records, column), table = columns[name], database.table(name)
        require((records.name, column) == (predictor.table, predictor.column), "no such column")
        numeric = is_numeric(table, records, column)
        size = table.shape[-1] if table.kind == "classes" else 2
        if isinstance(predictor, Forecaster):
            require(predictor.is_whole(numeric, size), "a forecast is wrong")
            continue
        require(numeric == isinstance(predictor, NumberPredictor), "a column is of another kind")
        if not numeric:
            classes = predictor.classes
            require(
                classes.ndim == 1 and 0 <= classes.min() <= classes.max() < size, "no such class"
            )
    return found
