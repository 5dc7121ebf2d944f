"""The commands that learn from data: fit, extend and evaluate."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, Typer

import latentdb
from latentdb.cli.options import (
    FITTING,
    READ_FILES,
    READING,
    Data,
    Json,
    ModelFile,
    Output,
    Where,
    conditions,
    given,
    label_file,
    takes,
)
from latentdb.cli.output import remark, show_json, show_metrics, show_table
from latentdb.cli.paths import check_model_output, check_table_output, default_model_path, keep_copy

app = Typer()

MODEL_OUTPUT = Option("--output", "-o", metavar="MODEL", help="Where to save the model.")


def split_file(help: str) -> Any:
    return Option(metavar="FILE", help=help)


@app.command()
@takes(*FITTING, *READING)
def fit(
    data: Data,
    output: Annotated[Path | None, MODEL_OUTPUT] = None,
    as_json: Json = False,
    valid: Annotated[
        str | None, split_file("Choose settings and calibrate on these cells, not trained on.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue a fit that was killed.")] = False,
    **options: Any,
) -> None:
    """Learn a model from tables, and save it.

    Without -o it is saved in the current folder, under the data's name.
    """
    path = output or default_model_path(data[0])
    inputs = [*data, valid, *map(options.get, READ_FILES)]
    check_model_output(path, inputs, named=bool(output))
    checkpoint = path.with_name(f"{path.name}.checkpoint")
    model = latentdb.fit(
        data, checkpoint=checkpoint, resume=resume, **given(valid=valid, **options)
    )
    interrupted = model.summary["cut_short"] == "interrupted"
    if output is None or interrupted:
        keep_copy(path)
    save(model, path)
    if interrupted:
        raise Exit(130)
    if as_json:
        show_json(model.summary)
    elif (preview := model.preview()) is not None:
        preview.attrs.clear()  # `save` has stated the share of missing facts.
        show_table(preview)


def save(model: "latentdb.FittedModel", path: Path) -> None:
    from latentdb.answers.summary import sentences

    model.save(path)
    remark("\n".join([*sentences(model), f"Saved {path}."]))


@app.command()
@takes("max_seconds", "threads", "seed")
def extend(
    model: ModelFile, data: Data, output: Annotated[Path, MODEL_OUTPUT], **options: Any
) -> None:
    """Take in new facts and new entities without a full refit."""
    check_model_output(output, data)
    save(latentdb.extend(latentdb.load(model), data, **given(**options)), output)


@app.command()
@takes("table", *FITTING, *READING)
def evaluate(
    data: Data,
    folds: Annotated[int | None, Option(metavar="N", help="How many. Default: 10.")] = None,
    test: Annotated[str | None, split_file("Score these cells, in place of folds.")] = None,
    valid: Annotated[str | None, split_file("Choose settings on these cells.")] = None,
    negatives: Annotated[str | None, split_file("False facts to score with --test.")] = None,
    valid_negatives: Annotated[str | None, split_file("False facts to set thresholds.")] = None,
    rolling: Annotated[
        bool, Option("--rolling", help="With --time, each step also sees the test rows before it.")
    ] = False,
    where: Where = None,
    output: Output = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score held-out values, by folds or by a given split.

    In place of DATA, a MODEL is scored on --test as it is, without any fitting.
    """
    split = given(test=test, valid=valid, negatives=negatives, valid_negatives=valid_negatives)
    files = [*split.values(), *map(options.get, READ_FILES), *map(label_file, where or ())]
    check_table_output(output, [*data, *files])
    chosen = given(folds=folds, where=conditions(where), rolling=rolling, **options)
    show_metrics(latentdb.evaluate(data, **split, **chosen), output, as_json=as_json)
