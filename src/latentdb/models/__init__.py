"""The models, one to a file."""

import re
from itertools import pairwise

from latentdb import naming
from latentdb.models.base import Factorization, Labels, Model, Rank, Scorer, Sum
from latentdb.models.batch import Batch
from latentdb.models.bias import Bias
from latentdb.models.complex import Complex
from latentdb.models.cp import CP
from latentdb.models.filters import EASE, Filter
from latentdb.models.fm import FM
from latentdb.models.layout import Block, Layout
from latentdb.models.linked import Linked
from latentdb.models.mlp import MLP
from latentdb.models.neighbours import Neighbours
from latentdb.models.ntn import NTN
from latentdb.models.offsets import Offsets
from latentdb.models.patterns import Patterns
from latentdb.models.rescal import RESCAL
from latentdb.models.roles import Roles
from latentdb.models.stack import Stack
from latentdb.models.sum import SumScorer, bind
from latentdb.models.suns import SUNS, SUNSO, SUNSP
from latentdb.models.tucker import Tucker

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        CP,
        RESCAL,
        Tucker,
        Complex,
        Roles,
        FM,
        NTN,
        MLP,
        SUNS,
        SUNSO,
        SUNSP,
        Bias,
        Patterns,
        Linked,
    )
}
ORDERED: dict[str, type[Model]] = {Neighbours.name: Neighbours}
"""These suit only a table with an ordered key."""
DIRECT: dict[str, type[Model]] = {model.name: model for model in (EASE, Filter)}
"""These are worked out from a table of facts, with no objective."""
ASSEMBLED: dict[str, type[Model]] = {model.name: model for model in (Stack, Offsets)}
"""No solver fits these, and they are part of no sum."""


def terms_in(text: str) -> list[str]:
    """The terms of a sum. A plus in brackets, as in 1e+17 or a column's name, joins none."""
    unquoted = re.sub(r"""(["'])(?:\\.|(?!\1)[^\\])*\1""", lambda own: "_" * len(own[0]), text)
    cuts = [plus.start() for plus in re.finditer(r"\+(?![^()]*\))", unquoted)]
    return [text[a + 1 : b] for a, b in pairwise([-1, *cuts, len(text)])]


def parse_model(text: str) -> Model:
    """A name, or a sum such as `rescal(64)+patterns`. It reads back `str(model)`."""
    if text.partition("(")[0].strip() in ASSEMBLED:
        return naming.parse(text, ASSEMBLED, "model")
    choices = MODELS | ORDERED | DIRECT
    parts = tuple(naming.parse(term, choices, "model") for term in terms_in(text))
    return parts[0] if len(parts) == 1 else Sum(parts)


__all__ = [
    "CP",
    "EASE",
    "FM",
    "MLP",
    "MODELS",
    "NTN",
    "RESCAL",
    "SUNS",
    "SUNSO",
    "SUNSP",
    "Batch",
    "Bias",
    "Block",
    "Complex",
    "Factorization",
    "Filter",
    "Labels",
    "Layout",
    "Linked",
    "Model",
    "Patterns",
    "Rank",
    "Roles",
    "Scorer",
    "Sum",
    "SumScorer",
    "Tucker",
    "bind",
    "parse_model",
    "terms_in",
]
