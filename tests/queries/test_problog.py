"""Ten written cases against ProbLog."""

import numpy as np
import pytest

from queries.dense import Dense, chances, domain, people, query, triples

problog = pytest.importorskip("problog")

STEPS = "FROM knows a JOIN knows b ON a.object = b.subject"
CASES = {
    "SELECT subject FROM knows": "q(X) :- knows(X,_). query(q(_)).",
    "SELECT subject FROM knows, rich WHERE object = who": (
        "q(X) :- knows(X,Y), rich(Y). query(q(_))."
    ),
    f"SELECT b.object {STEPS} WHERE a.subject = 'p0'": (
        "q(Z) :- knows(p0,Y), knows(Y,Z). query(q(_))."
    ),
    f"SELECT a.subject, b.object {STEPS} AND a.subject <> b.object": (
        r"q(X,Z) :- knows(X,Y), knows(Y,Z), X \= Z. query(q(_,_))."
    ),
    f"SELECT b.object {STEPS} WHERE a.subject = 'p1' AND NOT EXISTS "
    "(SELECT 1 FROM knows WHERE subject = 'p1' AND object = b.object)": (
        r"q(Z) :- knows(p1,Y), knows(Y,Z), \+ knows(p1,Z). query(q(_))."
    ),
    "SELECT probability FROM rich a, likes, rich b WHERE a.who = subject AND b.who = object": (
        "q :- rich(X), likes(X,Y), rich(Y). query(q)."
    ),
    "SELECT object FROM knows WHERE subject = 'p2' UNION SELECT subject FROM knows": (
        "q(X) :- knows(p2,X). q(X) :- knows(X,_). query(q(_))."
    ),
    "SELECT who FROM rich WHERE NOT EXISTS (SELECT 1 FROM likes WHERE object = who)": (
        r"liked(X) :- likes(_,X). q(X) :- rich(X), \+ liked(X). query(q(_))."
    ),
    "SELECT a.who, b.who FROM home a JOIN home b USING (city)": (
        "q(X,Y) :- home(X,C), home(Y,C). query(q(_,_))."
    ),
    "SELECT subject FROM likes, home a, home b "
    "WHERE subject = a.who AND object = b.who AND a.city <> b.city": (
        r"q(X) :- likes(X,Y), home(X,C), home(Y,D), C \= D. query(q(_))."
    ),
}


@pytest.mark.parametrize(("sql", "rules"), CASES.items())
def test_agrees_with_problog(sql, rules):
    rng, persons = np.random.default_rng(0), people(3)
    facts = {"knows": rng.random((3, 3)), "likes": rng.random((3, 3)), "rich": rng.random(3)}
    south = rng.random(3)
    homes = {"who": persons, "city": domain("city", ["south", "north"])}
    sources = [
        triples(persons, knows=facts["knows"], likes=facts["likes"]),
        Dense("rich", {"who": persons}, facts["rich"]),
        Dense("home", homes, np.stack([south, 1 - south], axis=1), "classes"),
    ]
    lines = [
        f"{chance}::{name}({','.join(persons.labels[list(cell)])})."
        for name, array in facts.items()
        for cell, chance in np.ndenumerate(array)
    ]
    lines += [f"{p}::home(p{n},south); {1 - p}::home(p{n},north)." for n, p in enumerate(south)]
    program = problog.program.PrologString("\n".join([*lines, rules]))
    answers = problog.get_evaluatable().create_from(program).evaluate()
    expected = {tuple(map(str, term.args)): p for term, p in answers.items() if p > 1e-12}
    assert expected
    frame = query(sql, sources)
    assert ("standard_error" in frame) == ("rich a" in sql or "likes, home" in sql)
    error = 3 * frame["standard_error"].max() if "standard_error" in frame else 1e-9
    assert chances(frame) == pytest.approx(expected, abs=error)
