"""What the calls do differently for a model with a time."""

from typing import Any

from latentdb.errors import Error
from latentdb.fitted import Ensemble
from latentdb.forecasting import Forecaster, Unserved
from latentdb.readers import read_originals
from latentdb.tables import Table
from latentdb.tables.originals import Original


def served(model: Ensemble, name: str | None, explain: bool = False) -> list[Table]:
    """The tables that a name stands for. If some were the fit's targets, then only those."""
    named = model.database.tables_of(name)
    tables = [own for own in named if not isinstance(model.predictors.get(own.name), Unserved)]
    if not tables:
        raise Error(f"{name} is a table of links, which time does not serve. Fit without time.")
    tables = [own for own in tables if own.name in model.summary.get("targets", ())] or tables
    if explain and any(isinstance(model.predictors.get(own.name), Forecaster) for own in tables):
        raise Error("Forecasts have no explanations. Leave explain out.")
    return tables


def asked_rows(model: Ensemble, source: Any, table: Table) -> list[Original]:
    """The source's tables, with the one to be forecast first."""
    owner = model.database.owner(table)[0]
    found = [own for own in read_originals(source, model.database) if own.records.name]
    if not any(own.records.name == owner for own in found):
        raise Error(f"These are not rows of {owner}. Give them its columns.")
    return sorted(found, key=lambda own: own.records.name != owner)
