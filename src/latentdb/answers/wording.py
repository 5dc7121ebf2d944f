"""A column's reasons in the user's own names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from latentdb.columns import Target
from latentdb.columns.inputs import Inputs, folds_of, weight_of
from latentdb.columns.predictor import ClassPredictor, NumberPredictor, Predictor
from latentdb.columns.reasons import Reasons
from latentdb.features.catalogue import has_many_labels
from latentdb.features.relational import ROW, Aggregate, Feature, Join, Parent, Siblings, Value
from latentdb.features.vectors import Factor
from latentdb.features.view import DAY, View, is_date, take
from latentdb.features.votes import Adjacent, Alike, Linked, LowRank, Peers, Vote
from latentdb.spelling import number
from latentdb.tables import Ints
from latentdb.tables.database import Names

MOST_REASONS, SLIGHT = 4, 0.1
"""A reason needs this share of the strongest one's weight."""
USUAL = "nothing in this row or related rows moves the answer from the column's usual one"
STATISTICS = {"sum": "total", "min": "least", "max": "greatest", "spread": "spread of"}


@dataclass(frozen=True)
class Wording:
    view: View
    names: Names

    def label(self, table: str, column: str, label: int) -> str:
        domain = self.view.database.domains[self.view.records[table].domains[column]]
        named = self.names[domain][label] if domain in self.names else ""
        return str(named or domain.labels[label]) if 0 <= label < len(domain) else "?"

    def value(self, table: str, column: str, row: int) -> str | None:
        """As it was given, or the name of what it refers to."""
        records = self.view.records[table]
        if row < 0 or (value := records.rows[column][row].as_py()) is None:
            return None
        domain = self.view.database.domains.get(records.domains.get(column, ""))
        if domain in self.names and (label := records.codes[column][row]) >= 0:
            return self.label(table, column, label)
        return f"{value:.7g}" if isinstance(value, float) else str(value)

    def row(self, table: str, row: int) -> str:
        """Such as "album Blue Train"."""
        keys = (self.value(table, key, row) or "?" for key in self.view.records[table].keys)
        return f"{table} {', '.join(keys)}"

    def rows(self, join: Join) -> str:
        if join.own == (ROW,):
            return f"its {join.other} rows"
        keys = (self.view.records[join.table].references[at].columns for at in join.own)
        return f"the {join.other} rows of the same {' and '.join(', '.join(k) for k in keys)}"

    def title(self, part: Feature | Vote, exact: bool = False) -> str:
        """What a source is, whatever the row. `exact` also names the class or the statistic."""
        match part:
            case Value(table, column, "label", label) if exact:
                return f"({column} = {self.label(table, column, label)})"
            case Value(_, column, form):
                return (
                    f"{form} of {column}" if exact and form not in ("number", "group") else column
                )
            case Factor(_, column, factor, value=value):
                kinds = f"latent factor {factor} of" if exact else "the kinds of"
                return f"{kinds} {column}{f' by {value}' if value else ''}"
            case Parent(_, _, Value() as inner):
                return f"{inner.table}.{self.title(inner, exact)}"
            case Parent(_, _, Parent() as inner):
                return self.title(inner, exact)
            case Parent(_, _, inner):
                return self.title(inner, exact).replace(" its ", f" its {inner.table}'s ", 1)
            case Aggregate(join, statistic, inner):
                how = f"{STATISTICS.get(statistic, statistic)} " * exact
                return (
                    f"{how}{self.title(inner, exact)} in {self.rows(join)}"
                    if inner
                    else f"number of {self.rows(join)}"
                )
            case Siblings(_, column, statistic, inner):
                others = f"other rows of the same {column}"
                if inner is None:
                    return f"number of {others}"
                forms = {
                    "mean": "mean {} in",
                    "excess": "{} less that of",
                    "rank": "rank by {} among",
                }
                return (
                    f"{(forms[statistic] if exact else '{} in').format(self.title(inner))} {others}"
                )
            case Peers(_, by):
                return " with ".join(map(self.title, by))
            case Adjacent(peers, order) if self.title(order) == self.title(peers):
                return f"the nearest rows with the same {self.title(peers)}"
            case Adjacent(peers, order):
                same = f" with the same {self.title(peers)}" if peers.by else ""
                return f"the nearest rows by {self.title(order)}{same}"
            case LowRank(_, columns):
                return f"the latent factors of {' and '.join(columns)}"
            case Linked(_, links, _, steps):
                return f"the rows {'linked to' if steps == 1 else 'near'} it through {links}"
        assert isinstance(part, Alike)
        near = f", or near such rows through {part.over.links}" if part.over else ""
        return f"the rows alike in {part.join.other}.{self.title(part.thing)}{near}"

    def feature(self, feature: Feature, row: int) -> str:
        match feature:
            case Value(table, column):
                value = self.value(table, column, row)
                return f"{column} is blank" if value is None else f"{column} = {value}"
            case Parent(table, reference, inner):
                parent = int(take(self.view.parents(table, reference), np.array([row]), -1)[0])
                if parent < 0:
                    return f"its {inner.table} is unknown"
                said = self.feature(inner, parent)
                return (
                    said
                    if isinstance(inner, Parent)
                    else f"{self.row(inner.table, parent)} has {said}"
                )
        (found,) = feature.of(self.view, np.array([row]))
        title = self.title(feature, exact=True)
        return f"no {title}" if np.isnan(found) else f"{title} = {number(found)}"

    def amount(self, target: Target, value: float) -> str:
        if is_date(target.records.rows[target.column].type):
            return str(pa.scalar(int(value * DAY), pa.timestamp("us")).as_py().date())
        return number(value)

    def vote(
        self, predictor: Predictor, target: Target, at: int, inputs: Inputs, label: int
    ) -> str:
        """`inputs` are one row's."""
        vote, tally, (row,) = predictor.votes[at], inputs.tallies[at], inputs.rows.tolist()
        (weight,), rows = weight_of(tally), self.title(vote)
        if isinstance(vote, Adjacent):
            voters = target.known & (folds_of(target.known) != inputs.folds[0])
            (other,), _ = vote.nearest(self.view, voters, inputs.rows)
            side = rows.replace("nearest rows", "next row" if vote.above else "row before", 1)
            value = self.value(target.table, target.column, other)
            return (
                f"{target.column} = {value} in {self.row(target.table, other)}, {side}"
                if weight
                else f"nothing is known of {side}"
            )
        if isinstance(vote, Peers):
            rows = f"{weight:,.0f} other {'row' if weight == 1 else 'rows'} where "
            rows += " and ".join(self.feature(one, row) for one in vote.by)
        if factored := isinstance(vote, LowRank):
            given = (self.feature(Value(vote.table, column), row) for column in vote.columns)
            rows = f"the latent factors of {' and '.join(given)}"
        if factored and not weight:
            return f"nothing is known of {rows}"
        if not weight:
            return (
                f"{target.column} is known in {rows}"
                if isinstance(vote, Peers)
                else f"{target.column} is unknown in {rows}"
            )
        if isinstance(predictor, NumberPredictor):
            mean = predictor.centre + predictor.unit * tally[0, 1] / weight
            if factored:
                return f"{rows} put {target.column} at {self.amount(target, mean)}"
            return f"{target.column} averages {self.amount(target, mean)} in {rows}"
        assert isinstance(predictor, ClassPredictor)
        places = [label] if predictor.shortlists else np.flatnonzero(predictor.classes == label)
        heard = sum(tally[0, 1 + place] for place in places)
        share = f"{heard:,.0f}" if isinstance(vote, Peers) else f"{heard / weight:.0%}"
        truth = target.cells.kind == "facts"
        name = "is true" if truth else f"= {self.label(target.table, target.column, label)}"
        if factored:
            return f"{rows} give {share} that {target.column} {name}"
        return f"{target.column} {name} in {share} of {rows}"


def row_reasons(
    predictor: Predictor, target: Target, rows: Ints, labels: Ints | None, names: Names
) -> list[str]:
    """For each row, what moved its answer most, and by how much: in the column's units, or in the
    probability of the row's label. That of a truth is 1."""
    reasons, words = Reasons(predictor, target), Wording(target.view, names)
    inputs, features, texts = predictor.inputs(target, rows), len(predictor.features), []
    dated = is_date(target.records.rows[target.column].type)

    def said(source: int, at: int, weight: float) -> str:
        part, last = reasons.sources[source][0], reasons.sources[source][-1]
        # Of a column with many classes, what counts is the rows that share its value.
        vote = reasons.parts[last]
        if isinstance(vote, Peers) and has_many_labels(target.view, vote.by[0]):
            part = last
        if part < features:
            text = words.feature(predictor.features[part], int(rows[at]))
        else:
            label = 0 if labels is None else int(labels[at])
            text = words.vote(predictor, target, part - features, inputs.take([at]), label)
        size = number(weight, "+") + " days" * dated if target.is_numeric else f"{weight:+.2f}"
        return f"{text} ({size})"

    least: Any = getattr(predictor, "unit", 1) * 0.005
    for at, weights in enumerate(reasons.weights(inputs, labels)):
        sizes = np.abs(weights)
        chosen = np.argsort(-sizes, kind="stable")[:MOST_REASONS]
        chosen = chosen[sizes[chosen] >= max(SLIGHT * sizes.max(initial=0), least)]
        texts.append("; ".join(said(source, at, weights[source]) for source in chosen) or USUAL)
    return texts


def main_reasons(predictor: Predictor, target: Target, names: Names) -> dict[str, float]:
    """What a column's answers mostly rest on, each with its share."""
    reasons, words = Reasons(predictor, target), Wording(target.view, names)
    pairs = sorted(zip(reasons.overall().tolist(), reasons.sources, strict=True), reverse=True)
    return {
        words.title(reasons.parts[source[0]]): share
        for share, source in pairs[:MOST_REASONS]
        if share >= SLIGHT / 2
    }
