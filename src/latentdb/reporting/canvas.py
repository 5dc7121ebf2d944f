"""Figures in one style, which need no screen and show every label as it is spelled."""

import io
import re
import warnings
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

from matplotlib import rc_context
from matplotlib.figure import Figure

from latentdb.spelling import printable

INK, FAINT, RULE = "#1f2933", "#66727f", "#cfd6dd"
COLORS = (
    *("#2b6cb0", "#e69f00", "#009e73", "#c8402f", "#8e63c4"),
    *("#56b4e9", "#e58fbb", "#8a5a36", "#a3b324"),
)
STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": FAINT,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Real text, which a browser draws in any script.
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "savefig.dpi": 300,
    "svg.hashsalt": "latentdb",
}
"""Everything that makes text must run under `rc_context(STYLE)`."""


def short(label: object, width: int = 20) -> str:
    """The label within the room of so many Latin letters. It keeps both ends, for IRIs' sake."""
    text = printable(label)

    def fitting(letters: str, room: int) -> int:
        sizes = (2 if east_asian_width(letter) in "WF" else 1 for letter in letters[:room])
        return sum(total <= room for total in accumulate(sizes))

    if fitting(text, width) == len(text):
        return text
    head, tail = fitting(text, width // 2 - 1), fitting(text[::-1], width - width // 2)
    return f"{text[:head]}…{text[len(text) - tail :]}"


def whole(label: object) -> str:
    """The label as it is, unless it is so long that no page could hold it."""
    return short(label, 60)


def inches(label: object) -> float:
    """About the room that `whole(label)` takes in small print."""
    sizes = (
        0.11 if east_asian_width(c) in "WF" else 0.08 if c.isupper() else 0.064
        for c in whole(label)
    )
    return sum(sizes)


def number(value: float) -> str:
    """Three digits, or a whole number where that is easier to read than an exponent."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(STYLE):
            super().savefig(*arguments, **options)

    def svg(self) -> str:
        """An element for an HTML page."""
        drawing = io.StringIO()
        with warnings.catch_warnings():  # The browser chooses the fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.savefig(drawing, format="svg", metadata=unsigned)
        text = drawing.getvalue()
        # Matplotlib names the groups of every figure alike, and a page may hold several.
        return re.sub(r'<g id="\w+"', "<g", text[text.index("<svg") :])

    _repr_svg_ = svg
