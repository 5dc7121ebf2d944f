"""The arguments and options that commands share, each declared once."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

from latentdb.errors import Error

Command = TypeVar("Command", bound=Callable[..., None])


def numbers(kind: type[int] | type[float]) -> Callable[[str], Any]:
    """A parser of one number, or of a list with commas."""

    def parse(text: str) -> Any:
        try:
            values = [kind(part) for part in text.split(",")]
        except ValueError:
            number = "a whole number" if kind is int else "a number"
            raise BadParameter(f"{text!r} is not {number}, or a list such as 2,4,8.") from None
        return values if len(values) > 1 else values[0]

    return parse


def option(kind: Any, metavar: str | None, help: str, *names: str, **settings: Any) -> Any:
    """The annotation of an option that is None unless given, so the library's default holds."""
    return Annotated[kind | None, Option(*names, metavar=metavar, help=help, **settings)]


Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="Files, a folder, a database URL, or - for standard input."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .parquet, .xlsx or .json file."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=LABEL",
        help="Keep the cells with this label; repeat it for more. COLUMN=@FILE reads one label"
        " a line, and @@ stands for a label's own @.",
    ),
]

READING = {
    "keys": option(str, "A,B", "The columns that name a cell. Default: all but value and weight."),
    "header": option(bool, None, "Whether the first row names the columns."),
    "value": option(str, "A,B", "The target column. Default: one named value, count or rating."),
    "weight": option(str, "COLUMN", "The weight of each row. Default: one named weight."),
    "kind": option(str, "NAME", "facts, counts, measurements or classes."),
    "unlisted": option(str, "NAME", "What an unlisted cell is: zero or unknown."),
    "bin": option(list[str], "COLUMN=WIDTH", "Group by hour, day, week, month, year or a number."),
    "relation": option(str, "COLUMN", "The key that selects a relation."),
    "same": option(list[str], "A,B", "Keys that name the same things, or none."),
    "attributes": option(str, "A,B", "Columns of a wide table to model, each as a relation."),
    "types": option(str, "FILE", "A table of entity and type, or observed; limits candidates."),
    "names": option(str, "FILE", "A table of id and name, or none. Default: name columns."),
    "tables": option(str, "A,B", "The tables and views to read. Default: all ordinary tables."),
    "decimal": option(str, "MARK", "A point or a comma, for numbers such as 1,234."),
    "schema": option(str, "FILE", "A TOML file with these options for each table."),
}
READ_FILES = ("types", "names", "schema")
FITTING = {
    "model": option(str, "NAME", "Such as cp, rescal or 'rescal(64)+patterns'. Default: auto."),
    "likelihood": option(str, "NAME", "Such as gaussian, poisson or 'huber(threshold=2)'."),
    "rank": option(str, "N,N", "Several are compared. Default: chosen.", parser=numbers(int)),
    "penalty": option(str, "X,X", "Several are compared. Default: chosen.", parser=numbers(float)),
    "prior": option(str, "PRIOR", "A conjugate prior, such as 'beta(2,5)'."),
    "features": option(str, "A,B", "Numeric columns for a factorization machine."),
    "target": option(list[str], "TABLE.COLUMN", "Spend the time on this column. Default: all."),
    "time": option(list[str], "TABLE.COLUMN", "Forecast: this column orders the rows."),
    "nonnegative": option(bool, None, "Keep every parameter at zero or more.", "--nonnegative"),
    "nonnegative_keys": option(str, "A,B", "Keep only these keys' factors of CP at zero or more."),
    "smooth": option(str, "A,B", "Ordered keys whose factors of CP are smooth curves."),
    "center": option(str, "KEY", "For CP, take away the means across this key."),
    "scale": option(str, "KEY", "For CP, scale each label of this key to the same size."),
    "solver": option(
        str, "NAME", "als, multiplicative, lbfgs, sgd or variational. Default: the fastest."
    ),
    "init": option(str, "MODEL", "A model file to start from."),
    "starts": option(int, "N", "Random starts, of which the best is kept. Default: 1."),
    "seed": option(int, "N", "Seeds the random numbers."),
    "iterations": option(int, "N", "Stop after this many iterations."),
    "max_seconds": option(float, "X", "Stop after this long, keeping the best so far."),
    "calibrate": option(bool, None, "Turn scores into probabilities. Default: for facts."),
    "missing": option(float, "X", "The share of true facts that are unlisted. Default: estimated."),
    "threads": option(int, "N", "Default: all cores."),
    "device": option(str, "NAME", "cpu or cuda. Default: cpu."),
    "cluster": option(str, "ADDRESS", "A Dask scheduler, or local to start one."),
}
ASKING = {
    "table": option(str, "NAME", "One table, or one column as TABLE.COLUMN."),
    "top": option(int, "N", "How many rows. Default: 20."),
    "explain": option(bool, None, "Name the facts that count most for each answer.", "--explain"),
}
SHARED: Mapping[str, Any] = READING | FITTING | ASKING


def takes(*names: str) -> Callable[[Command], Command]:
    """Show Typer these shared options in place of a command's `**options`."""

    def declare(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=SHARED[name])
            for name in names
        ]
        command.__dict__["__signature__"] = signature(command).replace(parameters=own + shared)
        return command

    return declare


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed."""
    if keys := options.pop("nonnegative_keys", None):  # A flag cannot also take a value.
        options["nonnegative"] = keys
    return {name: value for name, value in options.items() if value is not None}


def conditions(where: list[str] | None) -> dict[str, list[str]] | None:
    """The labels that `--where` allows in each column."""
    labels: dict[str, list[str]] = {}
    for condition in where or ():
        column, equals, label = condition.partition("=")
        if not (column and equals):
            raise Error(f"--where takes COLUMN=LABEL or COLUMN=@FILE, not {condition!r}.")
        file = label_file(condition)
        found = read_labels(file) if file else [label.removeprefix("@").strip()]
        labels.setdefault(column.strip(), []).extend(found)
    return labels or None


def label_file(condition: str) -> str | None:
    label = condition.partition("=")[2]
    return label[1:] if label.startswith("@") and not label.startswith("@@") else None


def read_labels(file: str) -> list[str]:
    try:
        lines = Path(file).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except FileNotFoundError:
        raise Error(f"There is no file {file}. For the label @{file}, write @@{file}.") from None
    except UnicodeDecodeError:
        raise Error(f"{file} is not UTF-8 text. Save it as such, one label a line.") from None
    return [label for line in lines if (label := line.strip())]
