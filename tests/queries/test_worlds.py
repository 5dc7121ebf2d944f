"""Every query shape against SQLite, run in each possible world of a small database."""

import itertools
import math
import re
import sqlite3
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from latentdb.queries import running
from latentdb.queries.plans import beam, inference
from latentdb.queries.source import Inexact
from queries.dense import Dense, asking, chances, domain, triples

TWO_STEPS = "FROM r a JOIN r b ON a.object = b.subject"
QUERIES = [
    "SELECT * FROM triples",
    "SELECT subject FROM r",
    "SELECT 1 FROM r WHERE subject = object",
    "SELECT relation FROM triples WHERE subject IN ('a', 'b') AND NOT object = 'c'",
    "SELECT * FROM r WHERE subject < object OR object = 'a'",
    "SELECT r.subject FROM r, u WHERE r.object = u.who",
    "SELECT 1 FROM r JOIN s USING (subject)",
    "SELECT 1 FROM r, u",
    f"SELECT b.object {TWO_STEPS} WHERE a.subject = 'a'",
    f"SELECT a.subject, b.object {TWO_STEPS}",
    f"SELECT a.subject, a.object, b.object {TWO_STEPS}",
    f"SELECT a.subject, b.object {TWO_STEPS} WHERE a.subject <> b.object AND a.object <> 'b'",
    f"SELECT a.subject {TWO_STEPS}",
    f"SELECT a.subject {TWO_STEPS} AND b.object = a.subject",
    f"SELECT 1 {TWO_STEPS}",
    f"SELECT c.object {TWO_STEPS} JOIN r c ON b.object = c.subject WHERE a.subject = 'b'",
    f"SELECT a.subject, b.object {TWO_STEPS} AND NOT EXISTS "
    "(SELECT * FROM r WHERE subject = a.subject AND object = b.object)",
    f"SELECT a.subject, b.object {TWO_STEPS} UNION SELECT * FROM r",
    "SELECT r.subject, s.object FROM r JOIN s ON r.object = s.subject",
    "SELECT a.subject, b.subject FROM r a JOIN r b USING (object)",
    "SELECT a.subject, b.object FROM triples a, triples b WHERE a.object = b.subject",
    "SELECT 1 FROM u a, r, u b WHERE a.who = r.subject AND r.object = b.who",
    "SELECT subject FROM r UNION SELECT who FROM u UNION SELECT object FROM s",
    "SELECT subject FROM r UNION SELECT object FROM r",
    "SELECT subject, subject FROM r UNION SELECT subject, object FROM s WHERE object = 'b'",
    "SELECT 1 FROM r WHERE subject = 'a' UNION SELECT 1 FROM r WHERE object = 'a'",
    "SELECT who FROM u WHERE NOT EXISTS (SELECT 1 FROM r WHERE subject = who)",
    "SELECT subject FROM r WHERE NOT EXISTS (SELECT 1 FROM u WHERE who = object AND who = 'b')",
    "SELECT subject FROM r WHERE EXISTS (SELECT 1 FROM u WHERE who = object)",
    "SELECT * FROM r a WHERE NOT EXISTS "
    "(SELECT 1 FROM r WHERE subject = a.object AND object = a.subject)",
    "SELECT * FROM r a WHERE NOT EXISTS "
    "(SELECT 1 FROM r WHERE subject = a.subject AND object <> a.object)",
    "SELECT who FROM u WHERE NOT EXISTS (SELECT 1 FROM r WHERE subject = who AND NOT EXISTS "
    "(SELECT 1 FROM s WHERE s.subject = who AND s.object = r.object))",
    "SELECT who FROM kind",
    "SELECT class FROM kind",
    "SELECT who FROM kind WHERE class <> 'a'",
    "SELECT a.class, b.class FROM kind a JOIN kind b USING (who)",
    "SELECT a.who, b.who FROM kind a JOIN kind b USING (class)",
    "SELECT 1 FROM kind a, kind b WHERE a.class = b.class AND a.who < b.who",
    "SELECT kind.who FROM kind, u WHERE class = u.who",
    "SELECT object FROM kind, r WHERE class = subject",
    "SELECT who FROM kind WHERE class = 'a' UNION SELECT who FROM kind WHERE class = 'b'",
    "SELECT * FROM kind a WHERE NOT EXISTS (SELECT 1 FROM kind WHERE class = 'a')",
    "SELECT who, year, amount FROM paid WHERE year >= '2000'",
    "SELECT subject FROM r, paid WHERE object = who AND amount > 0.5",
    "SELECT subject FROM r WHERE NOT EXISTS (SELECT 1 FROM paid WHERE who = object AND amount < 1)",
    "SELECT subject FROM r WHERE subject = 'a' AND subject = 'b'",
    "SELECT u.who, r.object FROM u LEFT JOIN r ON r.subject = u.who AND r.object <> 'a'",
    "SELECT u.who, class FROM u FULL JOIN kind ON kind.who = u.who",
    "SELECT who, year FROM kind LEFT JOIN paid USING (who) WHERE class LIKE 'a%'",
    "SELECT subject FROM r GROUP BY subject HAVING COUNT(*) > 1",
    "SELECT subject, MAX(object) FROM r GROUP BY subject",
    "SELECT subject FROM r EXCEPT SELECT class FROM kind",
    "SELECT subject FROM r INTERSECT SELECT object FROM s",
    "SELECT who FROM u WHERE who NOT IN (SELECT class FROM kind) OR who = 'd'",
    "SELECT * FROM (SELECT * FROM r ORDER BY object, subject LIMIT 2) t",
    "SELECT object FROM (SELECT *, rank() OVER (PARTITION BY subject ORDER BY object) n FROM r) t "
    "WHERE n = 2",
    "WITH RECURSIVE t(n) AS (SELECT 'a' UNION SELECT object FROM t JOIN r ON subject = n) "
    "SELECT n FROM t",
    "SELECT who FROM u WHERE (SELECT COUNT(*) FROM r WHERE subject = who) = 0",
    "SELECT object FROM r WHERE subject IN (SELECT object FROM s WHERE subject = 'a')",
    "SELECT object FROM r WHERE subject NOT IN (SELECT who FROM u)",
    "WITH t AS (SELECT object AS x FROM r WHERE subject = 'a') "
    "SELECT s.object FROM t JOIN s ON x = s.subject WHERE x <> 'b'",
    "WITH t AS (SELECT object AS x FROM r) SELECT a.x, b.x FROM t a, t b",
    "SELECT y FROM (SELECT a.subject AS x, b.object AS y " + TWO_STEPS + ") t WHERE x = 'a'",
    "SELECT subject || object FROM r JOIN kind ON class = object",
]
AGGREGATES = [
    "SELECT COUNT(*) FROM r",
    "SELECT COUNT(*) FROM r WHERE subject = 'a' AND subject = 'b'",
    "SELECT subject, COUNT(*) FROM r GROUP BY subject",
    f"SELECT a.subject, COUNT(*) {TWO_STEPS} GROUP BY 1",
    f"SELECT a.subject, COUNT(DISTINCT b.object) {TWO_STEPS} GROUP BY a.subject",
    "SELECT class, COUNT(who) FROM kind GROUP BY class",
    "SELECT who, COUNT(*) FROM u WHERE EXISTS (SELECT 1 FROM r WHERE subject = who) GROUP BY who",
    "SELECT subject, SUM(amount) FROM r JOIN paid ON object = who GROUP BY subject",
    "SELECT class, SUM(year) FROM kind JOIN paid USING (who) GROUP BY class",
    "SELECT class, AVG(amount) FROM kind, paid WHERE class = paid.who GROUP BY class",
    "SELECT subject, MAX(amount) FROM r JOIN paid ON object = who GROUP BY subject",
    "SELECT who, (SELECT COUNT(*) FROM r WHERE subject = who) FROM paid WHERE year = '2000'",
    "SELECT subject, COUNT(*) FROM r GROUP BY subject HAVING COUNT(*) > 1",
]


def random_query(rng):
    columns = {"r": ["subject", "object"], "s": ["subject", "object"], "u": ["who"]}
    columns |= {"kind": ["who", "class"]}
    aliases = (f"t{n}" for n in itertools.count())

    def body(outer, depth):
        names = rng.choice(["r", "r", "r", "s", "u", "kind"], rng.integers(1, 4 - depth))
        tables = {next(aliases): name for name in names}
        own = [f"{alias}.{column}" for alias, name in tables.items() for column in columns[name]]
        conditions = ["TRUE"]
        for _ in range(len(names) + rng.integers(2)):
            other = rng.choice([*own, *outer, "'b'"])
            conditions.append(f"{rng.choice(own)} {rng.choice(['='] * 4 + ['<>', '<'])} {other}")
        if depth < 2 and rng.random() < 0.35:
            negation = rng.choice(["NOT", "NOT", ""])
            conditions.append(f"{negation} EXISTS (SELECT 1 {body(own + outer, depth + 1)[0]})")
        tables = ", ".join(f"{name} {alias}" for alias, name in tables.items())
        return f"FROM {tables} WHERE {' AND '.join(conditions)}", own

    width, selects = rng.integers(4), []
    for text, own in [body([], 0) for _ in range(rng.choice([1, 1, 2]))]:
        items = ", ".join(f"{rng.choice(own)} AS c{n}" for n in range(width))
        selects.append(f"SELECT DISTINCT {items or 1} {text}")
    return " UNION ".join(selects)


def database(seed):
    """Seed 0 makes all of r uncertain; the others spread the doubt over every table."""
    rng = np.random.default_rng(seed)

    def facts(shape, uncertain):
        array = rng.integers(2, size=shape).astype(float)
        array.flat[rng.choice(array.size, uncertain, replace=False)] = rng.random(uncertain)
        return array

    entities, others = domain("entities", "abc"), domain("others", "dba")
    r, s = (facts((3, 3), 4), facts((3, 3), 1)) if seed else (facts((3, 3), 9), facts((3, 3), 0))
    classes = rng.dirichlet(np.ones(3), 2) if seed else np.eye(3)[:2]
    paid = {"who": others, "year": domain("year", ["2000", "2001"], "number")}
    return [
        triples(entities, r=r, s=s),
        Dense("u", {"who": others}, facts(3, 2 if seed else 0)),
        Dense("kind", {"who": domain("pair", "cb"), "class": entities}, classes, "classes"),
        Dense("paid", paid, rng.normal(1, 1, (3, 2)), "measurements", value="amount"),
    ]


def worlds(sources):
    """A connection that holds each world in turn, and that world's probability."""
    db, draws = sqlite3.connect(":memory:"), []
    for source in sources:
        table = source.table
        db.execute(
            f"CREATE TABLE {table.name} ({', '.join(table.keys)}{', amount' * bool(table.value)})"
        )
        events = {}
        for cell, answer in np.ndenumerate(source.array):
            row = tuple(d.labels[n] for d, n in zip(table.domains, cell, strict=True))
            outcome = (1, table.name, (*row, answer)) if table.value else (answer, table.name, row)
            events.setdefault(cell[:-1] if table.kind == "classes" else cell, []).append(outcome)
            if table.kind == "facts":
                events[cell].append((1 - answer, None, None))
        draws += [[outcome for outcome in event if outcome[0]] for event in events.values()]
    for name in "rs":
        db.execute(
            f"CREATE VIEW {name} AS SELECT subject, object FROM triples WHERE relation = '{name}'"
        )
    for world in itertools.product(*draws):
        for _, name, row in world:
            if name:
                db.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", row)
        yield db, math.prod(chance for chance, _, _ in world)
        db.rollback()


def as_row(values):
    return tuple("" if pd.isna(value) else str(value) for value in values)


@pytest.fixture(scope="module", params=range(3))
def case(request):
    sources, rng = database(request.param), np.random.default_rng(request.param)
    distinct = [sql.replace("SELECT", "SELECT DISTINCT", 1) for sql in QUERIES]
    truth = {sql: Counter() for sql in distinct + [random_query(rng) for _ in range(20)]}
    figures = {sql: {} for sql in AGGREGATES}
    for db, chance in worlds(sources):
        for sql, totals in truth.items():
            for row in set(db.execute(sql)):
                totals[as_row(row)] += chance
        for sql, groups in figures.items():
            for *group, value in db.execute(sql):
                groups.setdefault(tuple(group), []).append((value, chance))
    return asking(sources), truth, figures


def refuse(*_):
    raise Inexact


def misses(frame, expected):
    """For each row, how far its probability is from the true one, and its standard error."""
    assert frame["probability"].is_monotonic_decreasing
    errors = frame.get("standard_error", np.zeros(len(frame)))
    found = dict(
        zip(
            map(as_row, chances(frame)),
            zip(frame["probability"], errors, strict=True),
            strict=True,
        )
    )
    assert found.keys() <= expected.keys()
    assert all(chance < 0.02 for row, chance in expected.items() if row not in found)
    return [(chance - expected[row], error) for row, (chance, error) in found.items()]


@pytest.mark.parametrize("route", ["safe plans", "tiny chunks", "derivations"])
def test_exact_rows_equal_the_worlds(case, route, monkeypatch):
    ask, truth, _ = case
    monkeypatch.setattr("latentdb.queries.worlds.sample", refuse)
    if route == "derivations":
        monkeypatch.setattr(running, "plan", refuse)
    if route == "tiny chunks":
        for module in ("plans.safe", "plans.grounding", "doubts"):
            monkeypatch.setattr(f"latentdb.queries.{module}.CHUNK", 2)
    answered = 0
    for sql, expected in truth.items():
        with suppress(Inexact):
            frame = ask(
                sql
                if route == "derivations"
                else re.sub(r"(FROM|JOIN|,) kind\b", r"\1 all_cells(kind)", sql)
            )
            assert len(frame) == len(expected), sql
            assert all(abs(miss) < 1e-12 for miss, _ in misses(frame, expected)), sql
            answered += 1
    assert answered >= 25


@pytest.mark.parametrize("width", [1, 9])
def test_a_beam_is_within_its_error_bound(case, width, monkeypatch):
    ask, truth, _ = case
    monkeypatch.setattr(inference, "QUICK_CELLS", 0)
    monkeypatch.setattr(beam, "STEP_CELLS", 0)
    monkeypatch.setattr(beam, "NARROWEST", width)
    monkeypatch.setattr(inference, "ground", refuse)
    monkeypatch.setattr("latentdb.queries.derivations.derive", refuse)
    monkeypatch.setattr("latentdb.queries.worlds.sample", refuse)
    bounds = []
    for sql, expected in truth.items():
        with suppress(Inexact):
            frame = ask(sql)
            errors = frame.get("error_bound", np.zeros(len(frame)))
            for (row, chance), error in zip(chances(frame).items(), errors, strict=True):
                assert abs(chance - expected[as_row(row)]) <= error + 1e-12, sql
                bounds.append(error)
    assert len(bounds) > 80 and np.mean(bounds) < 0.4


def test_sampled_rows_are_within_their_standard_errors(case, monkeypatch):
    ask, truth, _ = case
    monkeypatch.setattr(running, "plan", refuse)
    monkeypatch.setattr("latentdb.queries.derivations.derive", refuse)
    monkeypatch.setattr("latentdb.queries.worlds.WORLDS", (251,))
    deviations = []
    for seed, (sql, expected) in enumerate(truth.items()):
        for miss, error in misses(ask(sql, seed), expected):
            assert abs(miss) <= 4 * error + 1e-12, sql
            deviations += [miss / error] if error else []
    assert len(deviations) > 50 and np.std(deviations) < 1


def test_aggregates_are_within_their_standard_errors(case, monkeypatch):
    ask, _, figures = case
    monkeypatch.setattr("latentdb.queries.worlds.WORLDS", (503,))
    for sql, groups in figures.items():
        frame = ask(sql)
        keys = int("GROUP BY" in sql or sql.startswith("SELECT who"))
        name = frame.columns[keys]
        adds_up = name in ("count", "sum") and "HAVING" not in sql
        assert len(frame) >= sum(sum(p for _, p in own) > 0.02 for own in groups.values()), sql
        for row in frame.to_dict("records"):
            values, weights = np.array(groups[tuple(row.values())[:keys]]).T
            assert (
                abs(row["probability"] - weights.sum()) <= 4 * row.get("standard_error", 0) + 1e-9
            ), sql
            if adds_up:
                values, weights = (
                    np.append(values, 0),
                    np.append(weights, max(1 - weights.sum(), 0)),
                )
            weights = weights / weights.sum()
            error = row.get(f"{name}_standard_error", 0)
            assert abs(row[name] - values @ weights) <= 4 * error + 0.02 * np.ptp(values) + 1e-9, (
                sql
            )
            if error and row["probability"] > 0.5:
                lower, upper = row[f"{name}_lower"] - 1e-9, row[f"{name}_upper"] + 1e-9
                assert weights[values < lower].sum() < 0.1 > weights[values > upper].sum(), sql
                assert (
                    weights[values <= lower + 2e-9].sum()
                    > 0.02
                    < weights[values >= upper - 2e-9].sum()
                ), sql
