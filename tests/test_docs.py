"""Every example in the README and the docs runs, and every link in them leads somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def script(page):
    """The page's examples as one program, so that what they register or import goes with it."""
    lines = ["import subprocess as _subprocess"]
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            lines.append(code)
        for command in re.findall(r"^\$ latentdb (.*)", code.replace("\\\n", ""), re.MULTILINE):
            words = [sys.executable, "-m", "latentdb", *shlex.split(command)]
            lines.append(f"_subprocess.run({words!r}, check=True)")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(script(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", EXAMPLE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
