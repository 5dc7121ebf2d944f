"""Every query shape against SQLite, run in each possible world of a small database."""

import itertools
import math
import sqlite3
from collections import Counter

import numpy as np
import pytest

from latentdb.queries import inference, lineage, query, safe
from queries.dense import Dense, chances, domain, triples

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
        selects.append(f"SELECT {items or 1} {text}")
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


@pytest.fixture(scope="module", params=range(4))
def case(request):
    sources, rng = database(request.param), np.random.default_rng(request.param)
    truth = {sql: Counter() for sql in QUERIES + [random_query(rng) for _ in range(50)]}
    means = {sql: (Counter(), Counter()) for sql in AGGREGATES}
    for db, chance in worlds(sources):
        for sql, totals in truth.items():
            for row in set(db.execute(sql)):
                totals[tuple("1" if item == 1 else item for item in row)] += chance
        for sql, (mean, exists) in means.items():
            for *group, value in db.execute(sql):
                mean[tuple(group)] += chance * value
                exists[tuple(group)] += chance
    return sources, truth, means


def refuse_plans(monkeypatch):
    def unsafe(*_):
        raise safe.Unsafe

    monkeypatch.setattr(inference.SafePlan, "any_of", unsafe)


@pytest.mark.parametrize("route", ["default", "tiny chunks", "lineage"])
def test_rows_equal_the_worlds(case, route, monkeypatch):
    sources, truth, _ = case
    if route == "lineage":
        refuse_plans(monkeypatch)
    if route == "tiny chunks":
        monkeypatch.setattr("latentdb.queries.safe.CHUNK", 2)
        monkeypatch.setattr("latentdb.queries.grounding.CHUNK", 2)
    for sql, expected in truth.items():
        frame = query(sql.replace("subject, subject", "subject, subject AS again"), sources)
        assert frame.columns[-1] == "probability", sql
        assert frame["probability"].is_monotonic_decreasing, sql
        found = chances(frame)
        for row in found.keys() | expected.keys():
            assert found.get(row, 0) == pytest.approx(expected[row], abs=1e-12), (sql, row)


def test_sampled_rows_are_within_their_standard_errors(case, monkeypatch):
    sources, truth, _ = case
    refuse_plans(monkeypatch)
    monkeypatch.setattr(lineage, "EXACT_WORK", 0)
    monkeypatch.setattr(lineage, "MAX_WORLDS", 2048)
    deviations = []
    for seed, (sql, expected) in enumerate(truth.items()):
        frame = query(
            sql.replace("subject, subject", "subject, subject AS again"), sources, seed=seed
        )
        assert expected.keys() <= chances(frame).keys(), sql
        for (row, chance), error in zip(
            chances(frame).items(), frame.get("standard_error", ()), strict=True
        ):
            assert abs(chance - expected[row]) < 6 * error, (sql, row)
            if 0.05 < expected[row] < 0.95:
                deviations.append((chance - expected[row]) / error)
    assert 0.7 < np.std(deviations) < 1.3


def test_aggregates_equal_the_worlds(case):
    sources, _, means = case
    for sql, (mean, exists) in means.items():
        rows = list(query(sql, sources).itertuples(index=False, name=None))
        assert {row[:-2]: row[-2] for row in rows} == pytest.approx(dict(mean), abs=1e-9), sql
        assert {row[:-2]: row[-1] for row in rows} == pytest.approx(dict(exists), abs=1e-9), sql
