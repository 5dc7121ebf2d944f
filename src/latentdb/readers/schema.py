"""A TOML file with the options of each table."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from latentdb.errors import Error
from latentdb.readers.options import FACTS, ReadOptions, check_forms
from latentdb.tables import Database


@dataclass(frozen=True)
class Schema:
    tables: dict[str, dict[str, Any]]
    same: Any = None
    types: str | None = None


def read_schema(source: Any) -> Schema:
    """From a file, or the same content as a dict."""
    origin = "The schema" if isinstance(source, Mapping) else str(source)
    try:
        content = (
            source
            if isinstance(source, Mapping)
            else tomllib.loads(Path(source).read_text("utf-8-sig"))
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(
            f"Cannot read the schema {origin} ({reason}); inspect --schema writes one."
        ) from None
    _check_names(content, ("tables", "same", "types"), origin)
    tables = content.get("tables")
    if (
        not tables
        or not isinstance(tables, Mapping)
        or not all(isinstance(t, Mapping) for t in tables.values())
    ):
        raise Error(f"{origin} needs a [tables.NAME] for each table; inspect --schema writes them.")
    check_forms({name: content.get(name) for name in ("same", "types")}, f"{origin}: ")
    for name, table in tables.items():
        _check_names(table, tuple(f.name for f in fields(ReadOptions)), f"{origin}, table {name},")
        check_forms(table, f"{origin}, table {name}: ")
    return Schema(dict(tables), content.get("same"), content.get("types"))


def _check_names(content: Mapping[str, Any], allowed: tuple[str, ...], origin: str) -> None:
    for name in content:
        if name not in allowed:
            raise Error(f"{origin} has an unknown option {name!r}; use {', '.join(allowed)}.")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(setting: Any) -> str:
    if isinstance(setting, Mapping):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in setting.items()) + " }"
    return json.dumps(setting, ensure_ascii=False)


def schema_text(database: Database) -> str:
    """TOML that `schema=` reads back to the same database."""
    lines = ['# Each list names keys that share a domain; "none" turns off the search for more.']
    lines += [
        "same = [",
        '    "none",',
        *(f"    {_toml(g)}," for g in database.options["same"]),
        "]",
    ]
    if "types" in database.options:
        lines.append(f"types = {_toml(database.options['types'])}")
    for name, sheet in database.options["sheets"].items():
        settings = dict(sheet["options"])
        tables = {column or FACTS: database.table(t) for t, column in sheet["tables"].items()}
        for option in ("kind", "unlisted"):
            own = {column: getattr(table, option) for column, table in tables.items()}
            single = len(own) == 1 and not settings["attributes"]
            settings[option] = next(iter(own.values())) if single else own
        lines += ["", f"[tables.{_key(name)}]"]
        lines += [
            f"{name} = {_toml(setting)}" for name, setting in settings.items() if setting != {}
        ]
    return "\n".join(lines) + "\n"
