"""The `latentdb` command: parse, call the library, print."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from glob import glob
from typing import Annotated

import typer

from latentdb.cli import asking, describing, learning
from latentdb.cli.output import Remarks, remark
from latentdb.errors import Error

# Plain help starts sooner than Rich's, and reads no markup into a mistyped argument.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (learning, asking, describing):
    app.add_typer(group.app)


def show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"latentdb {version('latentdb')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn tables into a probabilistic database. Start with: latentdb fit DATA"""


def shell_arguments() -> list[str]:
    """Windows leaves wildcards to the program. Typer would also expand the $ and % of passwords."""
    words = sys.argv[1:]
    if sys.platform != "win32":
        return words
    patterns = (os.path.expanduser(word) for word in words)
    return [name for pattern in patterns for name in glob(pattern, recursive=True) or [pattern]]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A user's mistake is one message, and status 2."""
    # Python's last search for garbage, through all of pandas and Numba, is a fifth of a short run.
    atexit.register(gc.freeze)
    logger = logging.getLogger("latentdb")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := Remarks())
    try:
        app(shell_arguments() if arguments is None else arguments, prog_name="latentdb")
    except (Error, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            remark(f"Error: {error.filename}: {error.strerror}.")
        else:
            remark(f"Error: {error}")
        raise SystemExit(2) from None
    finally:
        logger.removeHandler(handler)
