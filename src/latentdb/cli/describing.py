"""The commands that describe data or a model: inspect, report and export."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import latentdb
from latentdb.cli.options import READ_FILES, READING, Json, ModelFile, given, takes
from latentdb.cli.output import remark, show_json, show_text
from latentdb.cli.paths import check_output
from latentdb.errors import Error
from latentdb.spelling import plain

app = Typer()


@app.command()
@takes(*(name for name in READING if name != "schema"))
def inspect(
    sources: Annotated[
        list[str], Argument(metavar="DATA|MODEL", help="Data, as for `fit`, or a model file.")
    ],
    as_schema: Annotated[
        bool,
        Option(
            "--schema",
            help="Print a TOML schema to edit and give to `fit`. Followed by FILE.toml, write that"
            " file; or, if it exists, read the data by it.",
        ),
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to a file.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show what is read from data, or what was fitted and how well."""
    from latentdb import readers
    from latentdb.storage.archive import is_model_file

    if as_schema and len(sources) > 1 and sources[-1].endswith(".toml"):
        *sources, schema = sources
        if Path(schema).exists():
            options["schema"], as_schema = schema, False
        else:
            output = Path(schema)
    if output:
        check_output(output, [*sources, *map(options.get, READ_FILES)])
        as_json |= output.suffix.lower() == ".json"

    if os.path.isfile(sources[0]) and (sources[0].endswith(".ldb") or is_model_file(sources[0])):
        if len(sources) > 1 or as_schema or given(**options):
            raise Error(f"{sources[0]} is a model. Inspect it alone, without options for data.")
        model = latentdb.load(sources[0])
        from latentdb.study.diagnostics import at_a_glance, in_words

        found = at_a_glance(model)
        if as_json:
            records = {
                n: v.to_dict("records") if hasattr(v, "to_dict") else v for n, v in found.items()
            }
            show_json(model.summary | ({"diagnostics": plain(records)} if found else {}), output)
        else:
            show_text("\n".join([str(model), *(in_words(found) if found else ())]), output)
        return
    database = latentdb.read(sources, **given(**options))
    if as_schema:
        show_text(readers.schema_text(database), output)
    elif as_json:
        show_json(readers.summarize(database), output)
    else:
        from latentdb.forecasting.hints import time_hint

        show_text(
            "\n".join(filter(None, [readers.describe(database), time_hint(database)])), output
        )


@app.command()
def report(
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.html", help="The page.")],
    metadata: Annotated[
        Path | None, Option(metavar="FILE", help="A table of labels, with columns about them.")
    ] = None,
    color: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of metadata to colour by.")
    ] = None,
    surprises: Annotated[
        bool | None, Option(help="Include surprises, which refit. Default: where that is quick.")
    ] = None,
) -> None:
    """Write one HTML page of pictures and figures about a model."""
    check_output(output, [model, metadata])
    extras = given(metadata=metadata, color=color, surprises=surprises)
    latentdb.report(latentdb.load(model), output, **extras)
    remark(f"Wrote {output}.")


@app.command()
def export(
    model: ModelFile,
    path: Annotated[Path, Argument(metavar="PATH", help="Where to write them.")],
    member: Annotated[
        int | None, Option(metavar="N", help="Those of one member of an ensemble, from 0.")
    ] = None,
) -> None:
    """Write the labelled factors, for other programs."""
    if not path.is_dir():
        check_output(path, [model])
    latentdb.load(model).export(path, member)
    remark(f"Wrote {path}.")
