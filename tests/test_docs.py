"""Every example in the README and the docs runs, and every link in them leads somewhere."""

import multiprocessing
import re
import shlex
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = """
try:
    _main({!r})
except SystemExit as _stop:
    assert not _stop.code
"""


@pytest.fixture(scope="module")
def processes():
    """Each page gets its own. Forked from one that has the libraries, they need not import them."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    ours = "cli", "api.fitting", "api.evaluating", "answers.query", "kernels.cpu", "reporting"
    context.set_forkserver_preload(["scipy.stats", *(f"latentdb.{name}" for name in ours)])
    return context


def script(page):
    """The page's examples as one program, so that what they register or import goes with it."""
    lines = ["from latentdb.cli import main as _main"]
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            lines.append(code)
        for command in re.findall(r"^\$ latentdb (.*)", code.replace("\\\n", ""), re.MULTILINE):
            lines.append(COMMAND.format(shlex.split(command)))
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, processes, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(script(page))
    monkeypatch.chdir(tmp_path)
    with ProcessPoolExecutor(1, processes) as pool:
        program = "import runpy; runpy.run_path('page.py', run_name='__main__')"
        pool.submit(exec, program, {}).result()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", EXAMPLE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
