"""What a model file holds. Whatever is read is checked before an unchecked kernel can see it."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

import numpy as np

from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.fitted.member import Calibrator, Member, Recipe
from latentdb.fitted.scoring import terms_of
from latentdb.likelihoods import LIKELIHOODS, Likelihood, parse_likelihood, parse_prior
from latentdb.models import ASSEMBLED, DIRECT, MODELS, ORDERED, parse_model, terms_in
from latentdb.models.suns import SUNSScorer
from latentdb.solvers import parse_solver
from latentdb.storage.archive import (
    Archive,
    FilePath,
    is_finite,
    is_model_file,
    require,
    words,
    write,
)
from latentdb.storage.columns import predictors_entry, read_predictors
from latentdb.storage.errors import errors_entry, read_errors
from latentdb.storage.records import read_stored, records_entry
from latentdb.storage.reranker import read_reranker, reranker_entry
from latentdb.tables import Box, Database, Domain, Kind, Table, Unlisted

Model = TypeVar("Model", bound=Ensemble)

FORMAT = 2
FLOATS = "float32 float64"


class _Refusal(Error):
    """The file is sound, but cannot be opened as asked."""


def save(model: Ensemble, path: FilePath) -> None:
    if not all(is_finite(array) for member in model.members for array in member.values.values()):
        raise Error("The fit diverged, so it was not saved. Fit again with a larger --penalty.")
    database = model.database
    manifest = {
        "format": FORMAT,
        "summary": json.loads(json.dumps(model.summary, default=lambda value: value.tolist())),
        "missing": model.missing,
        "history": json.dumps(model.history, default=lambda value: value.tolist()),
        "remarks": database.remarks,
        "options": _without_folders(database.options),
        "domains": [_domain_entry(domain) for domain in database.domains.values()],
        "tables": [_table_entry(table) for table in database.tables],
        "records": [records_entry(records) for records in database.stored],
        "members": [_member_entry(member) for member in model.members],
        "columns": predictors_entry(model.predictors) if model.predictors else None,
        "components": model.components and _member_entry(model.components),
        "links": [
            vars(calibrator)
            | {"weights": list(calibrator.weights), "scales": _real(calibrator.scales)}
            | {"knots": _real(calibrator.knots), "curves": _real(calibrator.curves)}
            | {"errors": errors_entry(calibrator.errors)}
            | {"reranker": reranker_entry(calibrator.reranker)}
            for calibrator in model.calibrators
        ],
    }
    write(path, manifest)


def _without_folders(options: Mapping[str, Any]) -> dict[str, Any]:
    """A model file does not tell where its inputs lay."""
    return {k: os.path.basename(v) if k == "types" else v for k, v in options.items()}


def _real(array: Any) -> Any:
    if array is None:
        return None
    array = np.asarray(array)
    return array if array.dtype.name in FLOATS.split() else array.astype(np.float64)


def _domain_entry(domain: Domain) -> dict[str, Any]:
    text = json.dumps(domain.labels.tolist(), ensure_ascii=False, separators=(",", ":"))
    return vars(domain) | {"labels": np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)}


_PLAIN_FIELDS = ("name", "kind", "unlisted", "relation", "value", "likelihood", "importance")


def _table_entry(table: Table) -> dict[str, Any]:
    return {name: getattr(table, name) for name in ("keys", *_PLAIN_FIELDS)} | {
        "domains": [domain.name for domain in table.domains],
        "cells": np.asarray(table.cells, np.int32),
        "blanks": np.asarray(table.blanks, np.int32),
        "values": _real(table.values),
        "weights": _real(table.weights),
        "columns": {name: _real(column) for name, column in table.columns.items()},
        "types": table.types and [[np.int32(key) for key in box.labels] for box in table.types],
    }


def _member_entry(member: Member) -> dict[str, Any]:
    recipe, blocks = member.recipe, member.layout.blocks
    # A setting that is a NumPy number must print as a plain one.
    with np.printoptions(legacy="1.25"):
        return {
            "model": str(recipe.model),
            "likelihoods": [
                str(loss) if type(loss) in LIKELIHOODS.values() else {"own": str(loss)}
                for loss in recipe.likelihoods
            ],
            "penalty": recipe.penalty,
            "nonnegative": recipe.nonnegative,
            "prior": recipe.prior and str(recipe.prior),
            "solver": recipe.solver and str(recipe.solver),
            "tables": recipe.tables,
            "arrangement": member.arrangement,
            "values": {name: member.values[name] for name in blocks},
            "rows": {
                n: np.int32(block.rows) for n, block in blocks.items() if block.rows is not None
            },
        }


def load(path: FilePath, likelihood: Any, kind: type[Model]) -> Model:
    given = likelihood if isinstance(likelihood, list | tuple) else [likelihood]
    own = {str(loss): loss for loss in map(parse_likelihood, filter(None, given))}
    path = os.path.expanduser(path)
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Name a file made by `fit`.") from None
    with file:
        if not is_model_file(path):
            raise Error(f"{path} is not a latentdb model. Name a file made by `fit`.")
        try:
            return _model(Archive(file), own, kind)
        except _Refusal as refusal:
            raise Error(f"{path} {refusal}") from None
        except MemoryError:
            raise Error(f"There is not enough free memory to load {path}.") from None
        except Exception as error:  # The zip, JSON and array parsers each fail in many ways.
            fault = str(error).rstrip(".")[:200]
            raise Error(f"{path} is damaged ({fault}). Restore a copy, or fit again.") from error


def _model(archive: Archive, own: Mapping[str, Likelihood], kind: type[Model]) -> Model:
    manifest = archive.manifest
    if manifest["format"] not in range(1, FORMAT + 1):
        raise _Refusal(f"has format {manifest['format']}, not {FORMAT}. Upgrade latentdb.")
    domains = {entry["name"]: _domain(archive, entry) for entry in manifest["domains"]}
    tables = tuple(_table(archive, entry, domains) for entry in manifest["tables"])
    stored = read_stored(archive, manifest.get("records", []), tables, domains)
    database = Database(tables, words(manifest["remarks"]), dict(manifest["options"]), stored)
    members = [_member(archive, entry, database, own) for entry in manifest["members"]]
    require(tables and members, "it is empty")
    calibrators = [
        _calibrator(archive, *pair) for pair in zip(manifest["links"], tables, strict=True)
    ]
    history = [(int(n), float(a), float(b)) for n, a, b in json.loads(manifest["history"])]
    summary = dict(manifest["summary"])
    predictors = (entry := manifest.get("columns")) and read_predictors(archive, entry, database)
    require(len({member.recipe.tables for member in members}) == 1, "its members differ in tables")
    model = kind(database, members, calibrators, summary, history, manifest["missing"], predictors)
    if entry := manifest.get("components"):
        model.components = _member(archive, entry, database, own)
    return model


def _number(value: Any) -> float:
    require(math.isfinite(value), "a setting is not finite")
    return float(value)


def _domain(archive: Archive, entry: Mapping[str, Any]) -> Domain:
    labels = words(json.loads(archive.array(entry["labels"], "uint8", None).tobytes()))
    # Distinct hashes settle it many times faster than a set of millions.
    hashes = np.sort(np.fromiter(map(hash, labels), np.int64, len(labels)))
    distinct = np.diff(hashes).all() or len(labels) == len(set(labels))
    require(labels and distinct, "a domain's labels are not distinct")
    require(entry["order"] in (None, "number", "date"), "a domain has no such order")
    leading = entry.get("leading")
    words([entry["name"], entry["bin"] or "", leading or ""])
    return Domain(entry["name"], np.array(labels, object), entry["order"], entry["bin"], leading)


def _check_labels(labels: Any, size: int) -> Any:
    require(not labels.size or 0 <= labels.min() <= labels.max() < size, "a label is out of range")
    return labels


def _table(archive: Archive, entry: Mapping[str, Any], domains: Mapping[str, Domain]) -> Table:
    keys, own = words(entry["keys"]), tuple(domains[name] for name in entry["domains"])
    shape, relation = [len(domain) for domain in own], entry["relation"]
    require(0 < len(keys) == len(set(keys)) == len(own), "a table's keys are wrong")
    require(
        relation is None or (type(relation) is int and 0 <= relation < len(keys)), "no such key"
    )
    kinds = entry["kind"] in get_args(Kind) and entry["unlisted"] in get_args(Unlisted)
    require(kinds, "a table is of no known kind")
    words([entry["name"], entry["value"] or "", entry["likelihood"] or ""])
    _number(entry["importance"] or 0)
    cells, blanks = (archive.array(entry[n], "int32", len(keys), None) for n in ("cells", "blanks"))
    for labels, size in zip([*cells, *blanks], shape * 2, strict=True):
        _check_labels(labels, size)

    def column(name: str) -> Any:
        return archive.array(name, FLOATS, cells.shape[1])

    def box(names: Sequence[str]) -> Box:
        pairs = zip(names, shape, strict=True)
        labels = [_check_labels(archive.array(name, "int32", None), size) for name, size in pairs]
        require(all((np.diff(key) > 0).all() for key in labels), "a type's labels are out of order")
        return Box(tuple(labels))

    table = Table(
        keys=keys,
        domains=own,
        cells=cells,
        blanks=blanks,
        values=column(entry["values"]),
        weights=None if entry["weights"] is None else column(entry["weights"]),
        columns={name: column(array) for name, array in entry["columns"].items()},
        types=tuple(map(box, entry["types"])) if entry["types"] else None,
        **{name: entry[name] for name in _PLAIN_FIELDS},
    )
    require(not table.types or len(table.types) == table.relations, "a relation has no types")
    return table


def _likelihood(entry: Any, own: Mapping[str, Likelihood]) -> Likelihood:
    if isinstance(entry, str):
        return parse_likelihood(entry)
    if (name := entry["own"]) not in own:
        raise _Refusal(
            f"was fitted with your own loss {name!r}. "
            "Give that again in Python: latentdb.load(path, likelihood=...)."
        )
    return own[name]


def _member(
    archive: Archive, entry: Mapping[str, Any], database: Database, own: Mapping[str, Likelihood]
) -> Member:
    entities, weights = map(_number, entry["penalty"])
    words([entry["model"], entry["prior"] or "", entry["solver"] or ""])
    names = [term.partition("(")[0] for term in terms_in(entry["model"])]
    if unknown := [name for name in names if name not in MODELS | ORDERED | ASSEMBLED | DIRECT]:
        raise _Refusal(
            f"holds the model {unknown[0][:80]!r}, which is not registered. "
            "Register your own model before loading, or upgrade latentdb."
        )
    recipe = Recipe(
        parse_model(entry["model"]),
        tuple(_likelihood(loss, own) for loss in entry["likelihoods"]),
        (entities, weights),
        bool(entry["nonnegative"]),
        parse_prior(entry["prior"]) if entry["prior"] else None,
        parse_solver(entry["solver"]) if entry["solver"] else None,
        None if entry.get("tables") is None else words(entry["tables"]),
    )
    rows = {
        name: archive.array(array, "int32", None, None) for name, array in entry["rows"].items()
    }
    require(all((array >= 0).all() for array in rows.values()), "a label is out of range")
    layout, scorers = recipe.bind(database, rows)
    require(layout.blocks.keys() == entry["values"].keys(), "its parameters are not its model's")
    values = {
        name: archive.array(entry["values"][name], FLOATS, *block.shape)
        for name, block in layout.blocks.items()
    }
    require(len({array.dtype for array in values.values()}) <= 1, "its parameters differ in type")
    # SUNS reads its first row for a pair that never occurs, so there must be one.
    suns = [t for s in scorers for t in terms_of(s, values) if isinstance(t.scorer, SUNSScorer)]
    require(all(values[term.scorer.rest].size for term in suns), "a factor is empty")
    member = Member(recipe, layout, scorers, values)
    if not entry.get("arrangement"):
        return member
    shape = np.shape(member.factorization.arrangement)  # type: ignore[arg-type]
    order, *signs = arrangement = archive.array(entry["arrangement"], "int32", *shape)
    permutes = np.array_equal(np.sort(order), range(len(order)))
    require(permutes and (np.abs(signs) == 1).all(), "its components are in no order")
    return replace(member, arrangement=arrangement)


def _calibrator(archive: Archive, entry: Mapping[str, Any], table: Table) -> Calibrator:
    scales = entry["scales"] and archive.array(entry["scales"], FLOATS, table.relations)
    knots = entry["knots"] and archive.array(entry["knots"], FLOATS, 2, None)
    require(knots is None or (knots.size and (np.diff(knots) >= 0).all()), "a calibration falls")
    weights = tuple(map(_number, entry["weights"]))
    curves = entry.get("curves") and archive.array(entry["curves"], FLOATS, 2, None, None)
    require(curves is None or (curves.size and (np.diff(curves) >= 0).all()), "a calibration falls")
    names = ("spread", "temperature", "missing", "sharpness")
    numbers: dict[str, Any] = {name: _number(entry[name]) for name in names if name in entry}
    errors, estimated = read_errors(archive, entry.get("errors"), table), entry.get("estimated")
    own = Calibrator(
        weights, scales, knots, errors=errors, curves=curves, estimated=bool(estimated), **numbers
    )
    require(0 <= own.missing < 1 <= own.sharpness, "a share is out of range")
    return replace(own, reranker=read_reranker(archive, entry.get("reranker"), table))
