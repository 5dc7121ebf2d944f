"""Run a command in the project's locked environment, which is made under .uv/ on first use.

    python3 scripts/run.py latentdb fit examples/umls.tsv
    python3 scripts/run.py pytest

It needs only Python 3.11 or later, with pip.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".uv"
UV = "uv==0.14.0"


def private_uv() -> Path:
    """uv, in a small environment of its own, so that nothing outside the checkout changes."""
    programs = HOME / "tool" / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("uv*")):
        print(f"Installing {UV} into {HOME}.", file=sys.stderr)
        # The pip that is already here installs it: Debian's Python cannot make a new one.
        venv.create(programs.parent, symlinks=os.name != "nt")
        python = programs / ("python.exe" if os.name == "nt" else "python")
        pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", UV]
        if subprocess.call(pip, stdout=sys.stderr):
            sys.exit("pip could not install uv. Check the network, and that pip is 22.3 or later.")
    return programs / "uv"


def main(command: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may be asked to run this file)
        sys.exit("latentdb needs Python 3.11 or later.")
    if not command:
        sys.exit(__doc__)
    os.environ.pop("VIRTUAL_ENV", None)
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        # Every process would compile pandas and Numba anew. This too keeps the sources clean.
        os.environ["PYTHONPYCACHEPREFIX"] = str(HOME / "bytecode")
    os.environ["UV_PROJECT_ENVIRONMENT"] = str(HOME / "env")
    run = [str(private_uv()), "run", "--frozen", "--project", str(ROOT), "--python", sys.executable]
    if command[0] == "latentdb":  # A first fit should not wait for the test tools.
        run += ["--no-dev", "--extra", "rdf", "--extra", "xlsx"]
    if os.name == "nt":
        sys.exit(subprocess.call([*run, *command]))
    os.execv(run[0], [*run, *command])  # Ctrl-C then reaches the command alone.


if __name__ == "__main__":
    main(sys.argv[1:])
