"""RDF graphs: links between resources are facts, and each predicate's literals an attribute."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any
from xml.parsers import expat

from latentdb.errors import Error
from latentdb.extras import require
from latentdb.readers.sheet import Sheet, fresh_name
from latentdb.readers.sources.frames import sheet_of
from latentdb.tables import ForeignKey

TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_STRINGS = (
    "http://www.w3.org/2001/XMLSchema#string",
    "http://www.w3.org/1999/02/22-rdf-syntax-ns#langString",
)
SUFFIXES = {".nt": "N_TRIPLES", ".ttl": "TURTLE", ".rdf": "RDF_XML", ".owl": "RDF_XML"}


def _last_part(iri: str) -> str:
    return re.split("[#/:]", iri.rstrip("#/"))[-1]


def _spelled(pairs: list[tuple[str, Any]]) -> list[tuple[str, str]]:
    """Literals as labels. A language or unit is kept wherever the predicate has several."""

    def tag(literal: Any) -> str:
        if literal.language:
            return f"@{literal.language}"
        kind = literal.datatype.value
        return "" if kind.startswith("http://www.w3.org/") else f"^^{_last_part(kind)}"

    several = len({tag(literal) for _, literal in pairs}) > 1
    return [(subject, literal.value + tag(literal) * several) for subject, literal in pairs]


def read_rdf(data: bytes, suffix: str, name: str, origin: str) -> list[Sheet]:
    rdf = require("pyoxigraph", "rdf", f"Reading {origin}")
    links, literals = [], defaultdict(list)
    blanks: dict[str, str] = {}

    def label(node: Any) -> str:
        if not isinstance(node, rdf.BlankNode):
            # An empty IRI is the document itself, and as a label would be an empty key.
            return (node.value or f"<{name}>") if isinstance(node, rdf.NamedNode) else str(node)
        # A blank node's name means nothing outside its file, and the parser invents random ones.
        return blanks.setdefault(node.value, f"_:{name}.{len(blanks)}")

    form = getattr(rdf.RdfFormat, SUFFIXES[suffix])
    try:
        if form == rdf.RdfFormat.RDF_XML:
            # The RDF parser names no lines, and takes a file that is cut short for a whole one.
            expat.ParserCreate("utf-8").Parse(data, True)
        for triple in rdf.parse(data.removeprefix(b"\xef\xbb\xbf"), form, lenient=True):
            subject, predicate, target = triple.subject, triple.predicate.value, triple.object
            if isinstance(target, rdf.Literal):
                literals[predicate].append((label(subject), target))
            else:
                links.append((label(subject), predicate, label(target)))
    except (SyntaxError, expat.ExpatError) as error:
        reason = error.args[0].partition("\n")[0]
        raise Error(
            f"Cannot read {origin} as {form.name} in UTF-8; correct or convert it. ({reason})"
        ) from None

    def sheet(title: str, fields: list[str], rows: list[Any]) -> Sheet:
        columns = [list(column) for column in zip(*dict.fromkeys(rows), strict=True)]
        return replace(sheet_of(title, origin, fields, columns), graph=True)

    sheets, fields = [], ["subject", "relation", "object"]
    if links:
        sheets.append(replace(sheet(name, fields, links), typing=TYPE))
    # A graph that gives no literal a datatype says nothing by leaving numbers as strings.
    typed = any(text.datatype.value not in _STRINGS for own in literals.values() for _, text in own)
    for predicate, pairs in sorted(literals.items()):
        fields.append(name_of := fresh_name(_last_part(predicate), fields))
        values = sheet(name_of, ["subject", name_of], _spelled(pairs))
        strings = all(literal.datatype.value in _STRINGS for _, literal in pairs)
        column = replace(values.text(name_of), coded=typed and strings)
        values = replace(values, columns={**values.columns, name_of: column})
        sheets.append(
            replace(
                values,
                primary=("subject",),
                foreign=(ForeignKey(("subject",), name, ("subject",)),),
            )
        )
    return sheets
