"""The commands that ask a model, each answering with a table."""

import gc
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import latentdb
from latentdb.cli.options import (
    Data,
    ModelFile,
    Output,
    Where,
    conditions,
    given,
    label_file,
    takes,
)
from latentdb.cli.output import remark, show_originals, show_table
from latentdb.cli.paths import check_output, check_table_output

app = Typer()


def loaded(model: Path) -> "latentdb.FittedModel":
    # A short answer is mostly imports, whose many objects are no garbage.
    gc.set_threshold(1_000_000)
    # Answers use threads of our own, and those of OpenBLAS would only spin as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return latentdb.load(model)


def opened(model: Path, output: Path | None, *inputs: str | None) -> "latentdb.FittedModel":
    """The model, once it is clear that its answer can be written."""
    check_table_output(output, [model, *inputs])
    return loaded(model)


@app.command()
@takes("table", "missing", "explain", "names")
def predict(
    model: ModelFile,
    cells: Annotated[
        str | None,
        Argument(metavar="CELLS", help="A table of cells. Default: those left blank in the data."),
    ] = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Answer for each row of a table, in order."""
    fitted = opened(model, output, cells, options["names"])
    show_table(fitted.predict(cells, **given(**options)), output)


@app.command()
@takes("table")
def fill(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .parquet, .xlsx or .sqlite file, or a folder.",
        ),
    ] = None,
    details: Annotated[
        bool, Option("--details", help="Add columns that say what was filled, and how surely.")
    ] = False,
    repair: Annotated[
        float | None,
        Option(metavar="X", help="Also replace values whose error probability is at least this."),
    ] = None,
    **options: Any,
) -> None:
    """Write the data with its blanks filled, and all else as it was."""
    if output and output.is_file():
        check_output(output, [model])
    fitted, chosen = loaded(model), given(details=details, repair=repair, **options)
    if output:
        fitted.fill(data, output=output, **chosen)
        remark(f"Wrote {output}.")
    else:
        from latentdb.api.filling import filled

        show_originals(filled(fitted, data, **chosen))


@app.command()
@takes("top", "table", "missing", "explain", "names")
def suggest(
    model: ModelFile,
    where: Where = None,
    per: Annotated[str | None, Option(metavar="COLUMN", help="The top for each label.")] = None,
    include_known: Annotated[bool, Option("--include-known", help="Show listed cells.")] = False,
    exact: Annotated[bool, Option("--exact", help="Search all of a vast table.")] = False,
    output: Output = None,
    **options: Any,
) -> None:
    """List the unlisted cells with the highest answer."""
    chosen = given(where=conditions(where), per=per, include_known=include_known, **options)
    fitted = opened(model, output, options["names"], *map(label_file, where or ()))
    show_table(fitted.suggest(**chosen, exact=exact), output)


@app.command()
@takes("top", "table", "names")
def surprises(model: ModelFile, output: Output = None, **options: Any) -> None:
    """List the values that are likeliest to be errors, and what they may have been."""
    show_table(opened(model, output, options["names"]).surprises(**given(**options)), output)


@app.command()
@takes("top", "names")
def similar(
    model: ModelFile,
    label: Annotated[str, Argument(metavar="LABEL", help="An entity.")],
    domain: Annotated[
        str | None, Option(metavar="NAME", help="Which domain, where several have the label.")
    ] = None,
    output: Output = None,
    **options: Any,
) -> None:
    """List the entities nearest to one."""
    show_table(
        opened(model, output, options["names"]).similar(label, **given(domain=domain, **options)),
        output,
    )


@app.command()
@takes("top", "table", "names")
def rules(
    model: ModelFile,
    relation: Annotated[
        str | None, Option(metavar="NAME", help="Only the rules that predict this relation.")
    ] = None,
    output: Output = None,
    **options: Any,
) -> None:
    """List the rules that were learnt from a graph."""
    fitted = opened(model, output, options["names"])
    show_table(fitted.rules(**given(relation=relation, **options)), output)


@app.command()
@takes("missing", "seed", "names")
def query(
    model: ModelFile,
    sql: Annotated[str, Argument(metavar="SQL", help="A SELECT over the tables or relations.")],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="The fitted data, for columns that were left out."),
    ] = None,
    output: Output = None,
    **options: Any,
) -> None:
    """Answer SQL, with a probability for each row."""
    fitted = opened(model, output, data, options["names"])
    show_table(fitted.query(sql, data=data, **given(**options)), output)


@app.command()
@takes("seed", "table", "missing", "names")
def sample(model: ModelFile, output: Output = None, **options: Any) -> None:
    """Draw a possible world."""
    show_table(opened(model, output, options["names"]).sample(**given(**options)), output)
