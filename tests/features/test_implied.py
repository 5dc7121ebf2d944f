import numpy as np
import pytest

from latentdb.features.implied import implied
from latentdb.tables import Box, Domain, Table

TERMS, THINGS = 121, 200
"""Each term but the root has a parent, and each that is no leaf has three children."""
IS_A, ABOUT, OTHER = range(3)
EVERY = Box.whole((TERMS + THINGS, 3, TERMS + THINGS)).cells()


def ancestors(term):
    return [(term - 1) // 3, *ancestors((term - 1) // 3)] if term else []


def ontology(closed):
    rng = np.random.default_rng(0)
    facts = [(term, IS_A, (term - 1) // 3) for term in range(1, TERMS)]
    facts += [(TERMS + n // 3, ABOUT, rng.integers(4, TERMS)) for n in range(3 * THINGS)]
    return {*facts, *(following(facts) if closed else ())}


def following(facts):
    return {(s, r, above) for s, r, o in facts for above in ancestors(o)}


def found(facts, flipped=()):
    """The implied cells, with their shares. Relations in `flipped` are listed the other way."""
    turned = lambda cells: np.where(np.isin(cells[1], flipped), cells[::-1], cells)  # noqa: E731
    cells = turned(np.array(sorted(facts), np.int32).T)
    sizes = TERMS + THINGS, 3
    things, relations = (Domain(str(n), np.arange(n).astype(str).astype(object)) for n in sizes)
    parts = (things, relations, things), cells, np.ones(len(facts)), "facts", "zero", cells[:, :0]
    shares = implied(Table("t", ("s", "r", "o"), *parts, relation=1), turned(EVERY))
    at = ~np.isnan(shares)
    return dict(zip(map(tuple, EVERY[:, at].T.tolist()), shares[at], strict=True))


@pytest.mark.parametrize("flipped", [(), (IS_A,), (ABOUT,)])
def test_the_ancestors_of_the_most_specific_terms_are_implied_and_seldom_listed(flipped):
    facts = ontology(closed=False)
    shares = found(facts, flipped)
    assert set(shares) - facts == following(facts) - facts
    assert max(shares.values()) < 0.05


def test_what_is_missing_from_a_closure_is_implied_and_mostly_listed():
    rng, whole = np.random.default_rng(1), ontology(closed=True)
    facts = {fact for fact in sorted(whole) if rng.random() < 0.85}
    shares = found(facts)
    assert set(shares) <= following(whole), "Nor does a listed fact imply itself."
    assert len(set(shares) - facts) > 0.9 * len(following(facts) - facts)
    assert all(0.8 < share < 0.9 for share in shares.values())


def test_a_relation_that_keeps_to_the_leaves_does_not_pass_upwards():
    facts = {(s, r, o) for s, r, o in ontology(closed=False) if r == IS_A or o >= TERMS // 3}
    assert {relation for _, relation, _ in found(facts)} == {IS_A}


def test_what_children_inherit_does_not_pass_upwards():
    facts = {fact for fact in ontology(closed=False) if fact[1] == IS_A}
    own = {(TERMS + n, ABOUT, 1 + n % 12) for n in range(THINGS)}
    below = {(s, r, t) for s, r, o in own for t in range(TERMS) if o in ancestors(t)}
    assert {relation for _, relation, _ in found(facts | own | below)} == {IS_A}


def test_cliques_are_transitive_but_citations_chains_and_chance_are_not():
    rng = np.random.default_rng(0)
    cliques = {(a, OTHER, b) for a in range(60) for b in range(60) if a != b and a // 5 == b // 5}
    assert (0, OTHER, 1) in found(cliques - {(0, OTHER, 1)})
    citations = {(a, IS_A, b) for a in range(1, 300) for b in rng.integers(a, size=6).tolist()}
    chain = {(a, ABOUT, a + 1) for a in range(300)}
    dense = {(a, OTHER, b) for a in range(30) for b in range(30) if rng.random() < 0.85}
    assert not found(citations | chain | dense)
