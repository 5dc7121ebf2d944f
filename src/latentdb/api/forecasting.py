"""What the calls do differently for a model with a time."""

from typing import Any

from latentdb.answers.events import suggest_events
from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.forecasting import Events, Forecaster, Unserved
from latentdb.readers import read_originals
from latentdb.tables import Database, Table
from latentdb.tables.originals import Original


def served(model: Ensemble, name: str | None, explain: bool = False) -> list[Table]:
    """The tables that a name stands for. If some were the fit's targets, then only those."""
    named = model.database.tables_of(name)
    tables = [own for own in named if not isinstance(model.predictors.get(own.name), Unserved)]
    if not tables:
        raise Error(f"{name} is a table of links, which time does not serve. Fit without time.")
    tables = [own for own in tables if own.name in model.summary.get("targets", ())] or tables
    if explain and any(
        isinstance(model.predictors.get(own.name), Forecaster | Events) for own in tables
    ):
        raise Error("Forecasts have no explanations. Leave explain out.")
    return tables


def forecast_tables(model: Ensemble, name: str | None) -> list[Table]:
    """Those of `served` that have a time. If the fit forecast some of them, then only those."""
    timed = [
        own
        for own in served(model, name)
        if isinstance(model.predictors.get(own.name), Forecaster | Events)
    ]
    if not timed:
        raise Error(
            f"{name} has no time, so its values have no forecast to depart from. Fit without time."
        )
    return [own for own in timed if own.name in model.summary["forecasts"]] or timed


def queried(model: Ensemble, catalog: Any, sql: str, data: Any, seed: int, named: Database) -> Any:
    """Under time, an unlisted fact of the past did not happen, so nothing is missing."""
    from latentdb.answers.ahead import looking_ahead
    from latentdb.answers.query import query

    database, answerers = looking_ahead(model, sql)
    if database.tables != model.database.tables:
        catalog = type(catalog)(database)
    frame = query(answerers, catalog, sql, data, 0.0, seed, named)
    frame.attrs = {}
    return frame


def suggested(
    model: Ensemble,
    name: str | None,
    named: Database,
    where: Any,
    top: int,
    per: Any,
    explain: bool,
) -> Any:
    tables = [
        own
        for own in served(model, name, explain)
        if isinstance(model.predictors.get(own.name), Events)
    ]
    if not tables:
        raise Error(
            "Under time, suggest is for a table of facts or counts with a time key. "
            "Forecast a column through predict or fill."
        )
    if len(tables) > 1:
        raise Error(f"Choose one with --table: {', '.join(own.name for own in tables)}.")
    return suggest_events(model, tables[0], named.names, where, top, per)


def asked_rows(model: Ensemble, source: Any, table: Table) -> list[Original]:
    """The source's tables, with the one to be forecast first."""
    owner = model.database.owner(table)[0]
    found = [own for own in read_originals(source, model.database) if own.records.name]
    if not any(own.records.name == owner for own in found):
        raise Error(f"These are not rows of {owner}. Give them its columns.")
    return sorted(found, key=lambda own: own.records.name != owner)
