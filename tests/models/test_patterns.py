import functools
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latentdb as ldb
from latentdb.autodiff import Parameters, ops
from latentdb.errors import Error
from latentdb.features import mining
from latentdb.features.graph import Graph, Walker, links
from latentdb.models import Batch, Layout, Patterns, bind, parse_model
from latentdb.tables import Box, Domain, Table

ENTITIES, RELATIONS = 9, 3


def domain(name, size):
    return Domain(name, np.array([f"{name}{n}" for n in range(size)], object))


def facts(cells, entities=ENTITIES, relations=RELATIONS, times=None):
    people = domain("e", entities)
    further = [domain("t", times)] if times else []
    domains = (people, *([domain("r", relations)] if relations else []), people, *further)
    cells = np.ascontiguousarray(cells, np.int32)
    keys, values = tuple("abcd"[: len(domains)]), np.ones(cells.shape[1])
    relation = 1 if relations else None
    return Table("t", keys, domains, cells, values, "facts", "zero", cells[:, :0], None, relation)


def random_facts(relations=RELATIONS, times=None):
    shape = [size for size in (ENTITIES, relations, ENTITIES, times) if size]
    listed = np.random.default_rng(1).random(shape) < 0.3 / (times or 1)
    return facts(np.nonzero(listed), relations=relations, times=times)


TABLES = {
    "triples": random_facts(),
    "pairs": random_facts(relations=None),
    "timed": random_facts(times=2),
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


def every_rule(table):
    heads, steps = range(table.relations), range(2 * table.relations)
    short = [(head, 1, step, 0, 0) for head in heads for step in steps if step != 2 * head]
    long = list(itertools.product(heads, [3], steps, steps, steps))[:: len(heads) ** 3 + 2]
    rules = sorted([*short, *itertools.product(heads, [2], steps, steps, [0]), *long])
    return np.array(rules, np.int32).T


def bound(table, rules=None):
    """A scorer with the given rules (by default all there can be), and random weights."""
    rules = every_rule(table) if rules is None else rules
    scorer = bind(Patterns(), table, Layout(saved_rows={"patterns/t/rules": rules}))
    return scorer, {scorer.weights: np.random.default_rng(2).normal(size=(rules.shape[1], 1))}


def triple(table, cell):
    return cell[table.pair[0]], cell[1] if table.relation else 0, cell[table.pair[1]]


def brute_force(table, rules, weights):
    listed = {triple(table, cell) for cell in table.cells.T.tolist()}
    dense = np.zeros(table.shape)
    for cell in np.ndindex(table.shape):
        s, k, o = triple(table, cell)
        others = listed - {(s, k, o)}

        def holds(a, step, b, others=others):
            return ((b, step // 2, a) if step % 2 else (a, step // 2, b)) in others

        middles = [x for x in range(table.shape[0]) if x not in (s, o)]
        for (head, length, *steps), weight in zip(rules.T.tolist(), weights, strict=True):
            if head == k and (length == 1 or s != o):
                paths = ((s, *own, o) for own in itertools.permutations(middles, length - 1))
                walks = sum(all(map(holds, path, steps[:length], path[1:])) for path in paths)
                dense[cell] += weight[0] * 2 * walks / (walks + 1)
    return dense


def some_cells(table, count=25):
    return table.sample(count, np.random.default_rng(3))


@each_table
def test_every_route_gives_the_brute_force_scores(table):
    scorer, values = bound(table)
    dense, p = brute_force(table, scorer.rules, values[scorer.weights]), Parameters(values)
    everything = Box.whole(table.shape).cells()
    for cells in (everything, some_cells(table, 4), everything[:, :0]):
        scores = scorer.scores(p, Batch(cells, table.shape)).value
        assert_allclose(scores, dense[tuple(cells)], atol=1e-12)
    batch = Batch(some_cells(table), table.shape)
    for key, labels in itertools.product(range(dense.ndim), [None, np.int32([1, 0, 1, 1])]):
        rest = tuple(np.delete(batch.cells, key, axis=0))
        expected = np.moveaxis(dense, key, -1)[rest][:, slice(None) if labels is None else labels]
        assert_allclose(scorer.block(p, batch, key, labels).value, expected, atol=1e-12)
        added = np.bincount(*scorer.support(p, batch, key, labels), expected.size)
        assert_allclose(added, expected.ravel(), atol=1e-12)


@each_table
def test_the_kept_scores_of_a_small_table_follow_the_weights(table):
    scorer, values = bound(table)
    dense = brute_force(table, scorer.rules, values[scorer.weights])
    assert_allclose(scorer.every_score(Parameters(values)), dense, atol=1e-12)
    values[scorer.weights] *= 2
    assert_allclose(scorer.every_score(Parameters(values)), 2 * dense, atol=1e-12)


@each_table
def test_gradients_agree_with_finite_differences(table):
    scorer, values = bound(table)
    name, rng = scorer.weights, np.random.default_rng(4)
    few, many = (Batch(some_cells(table, count), table.shape) for count in (3, 200))
    routes = [lambda p, batch=batch: scorer.scores(p, batch) for batch in (few, many)]
    routes += [lambda p, key=key: scorer.block(p, many, key) for key in range(len(table.keys))]
    for route in routes:
        gradient, direction = np.zeros_like(values[name]), rng.normal(size=values[name].shape)
        scores = route(Parameters(values, {name: gradient}))
        ops.total(scores * scores).backward()
        up, down = (
            np.sum(route(Parameters({name: values[name] + h * direction})).value ** 2)
            for h in (1e-5, -1e-5)
        )
        assert np.sum(gradient * direction) == pytest.approx((up - down) / 2e-5, rel=1e-6)


@each_table
def test_a_cell_never_sees_itself(table):
    scorer, values = bound(table)
    assert np.any(table.cells[table.pair[0]] == table.cells[table.pair[1]])
    scores = scorer.scores(Parameters(values), Batch(table.cells, table.shape)).value
    for row in range(len(table)):
        without, _ = bound(table.take(np.arange(len(table)) != row))
        alone = Batch(table.cells[:, [row]], table.shape)
        assert without.scores(Parameters(values), alone).value[0] == pytest.approx(scores[row])


def test_false_and_masked_cells_are_no_edges():
    table = TABLES["triples"]
    shown = np.arange(len(table)) % 3 > 0
    batch = Batch(some_cells(table, 200), table.shape)
    tables = table.take(shown), replace(table, values=1.0 * shown), replace(table, weights=shown)
    scores = [s.scores(Parameters(values), batch).value for s, values in map(bound, tables)]
    assert_array_equal(scores[0], scores[1])
    assert_array_equal(scores[0], scores[2])


def test_no_score_exceeds_its_relations_bound():
    table = TABLES["triples"]
    scorer, values = bound(table)
    p = Parameters({scorer.weights: np.abs(values[scorer.weights])})
    scores = scorer.scores(p, Batch(Box.whole(table.shape).cells(), table.shape)).value
    highest = scores.reshape(table.shape).max(axis=(0, 2))
    assert np.all(highest <= scorer.upper_bound(p))
    assert not scorer.upper_bound(Parameters({scorer.weights: -p[scorer.weights].value})).any()


@each_table
def test_witnesses_are_listed_cells_that_join_the_pair(table):
    scorer, _ = bound(table)
    cells, pair = Box.whole(table.shape).cells(), list(table.pair)
    triples = links(table, cells, 0)
    for place, rule, _ in scorer.forward.match(triples).T:
        _, length, *steps = scorer.rules[:, rule]
        rows = scorer.graph.witness(np.array(steps[:length]), *triples[::2, place])
        listed = table.cells[:, rows].T
        assert len(rows) == length and not (listed == cells[:, place]).all(axis=1).any()
        ends = [set(step[pair]) for step in listed]
        assert functools.reduce(set.symmetric_difference, ends) == set(cells[pair, place])


def family(size):
    """A binary tree of parent (0), child (1) and grandparent (2), beside random facts (3)."""
    child = np.arange(4, size)
    noise = np.random.default_rng(5).integers(size, size=(2, size))
    parts = [(child // 2, 0, child), (child, 1, child // 2), (child // 4, 2, child)]
    parts.append((noise[0], 3, noise[1]))
    return facts(np.hstack([np.broadcast_arrays(*part) for part in parts]), size, 4)


def mined(table, model=None):
    return set(map(tuple, bind(model or Patterns(), table, Layout()).rules.T.tolist()))


def test_mining_finds_planted_rules_and_none_for_noise():
    rules = mined(family(5000))
    assert {(0, 1, 3, 0), (1, 1, 1, 0), (2, 2, 0, 0), (2, 2, 3, 3)} <= rules
    assert not [rule for rule in rules if rule[0] == 3 and rule[1] == 2]


def test_a_sample_of_the_facts_finds_the_same_strong_rules(monkeypatch):
    monkeypatch.setattr(mining, "WORK_PER_RELATION", 500)
    monkeypatch.setattr(mining, "WORK_PER_FACT", 0)
    rules = mined(family(5000))
    assert {(2, 2, 0, 0), (2, 2, 3, 3)} <= rules
    assert rules == mined(family(5000))


def test_relations_that_exclude_each_other_are_evidence():
    terms = np.random.default_rng(6).integers(4, size=(20, 20))
    s, o = np.nonzero(~np.eye(20, dtype=bool))
    table = facts([s, terms[s, o], o], 20, 4)
    same_pair = {(k, 1, 2 * other, 0) for k, other in itertools.permutations(range(4), 2)}
    assert same_pair <= mined(table)
    assert not any((k, 1, 2 * k, 0) in mined(table) for k in range(4))
    assert len(mined(table, Patterns(2))) == 4 * 3 * 2


def test_a_hub_costs_no_more_than_its_facts():
    leaves = np.arange(1, 100_000)
    star = np.hstack(
        [[leaves, 0 * leaves, 0 * leaves], [leaves[1:], 0 * leaves[1:] + 1, leaves[:-1]]]
    )
    rules = mined(facts(star, 100_000, 2))
    assert (0, 2, 2, 0) in rules
    assert (1, 2, 0, 1) not in rules, "sharing the hub joins 10^10 pairs, and says nothing"


def test_cells_and_rows_have_the_same_matches_among_many_relations():
    """There are more steps than a mask has bits, and entities of every degree, 0 included."""
    rng, entities, relations = np.random.default_rng(0), 60, 40
    cells = (rng.random((3, 2000)) ** 3 * [[entities - 1], [relations], [entities - 1]]).astype(int)
    graph = Graph(facts(cells, entities, relations))
    walker, labels = Walker(graph, mining.mine(graph, 8, 3)), np.arange(entities)
    every = np.indices((entities, relations, entities)).reshape(3, -1)
    found = walker.match(every), walker.expand(every[:2, ::entities], labels)
    assert set(found[0][2]) > {1, 2}
    assert_array_equal(*(own[:, np.lexsort(own)] for own in found))


def test_rules_keep_their_meaning_when_labels_are_appended():
    table = TABLES["triples"]
    scorer, values = bound(table)
    grown, _ = bound(facts(table.cells, ENTITIES + 5, RELATIONS + 2), scorer.rules)
    batch, p = Batch(some_cells(table), table.shape), Parameters(values)
    assert_array_equal(grown.scores(p, batch).value, scorer.scores(p, batch).value)


def test_both_directions_share_one_graph_and_its_rules():
    layout = Layout()
    first, second = bind(parse_model("patterns"), family(100), layout, reciprocal=True).parts
    assert first.graph is second.graph
    assert first.rules is second.rules
    assert len(layout.blocks) == 2


def test_a_table_without_a_pair_is_refused_unless_coupled():
    table = replace(TABLES["pairs"], domains=(domain("a", ENTITIES), domain("b", ENTITIES)))
    with pytest.raises(Error, match="--same"):
        bind(Patterns(), table, Layout())
    layout = Layout(coupled=True)
    scorer = bind(Patterns(), table, layout)
    p, batch = Parameters(layout.views(np.ones(layout.size))), Batch(table.cells, table.shape)
    assert_array_equal(scorer.scores(p, batch).value, np.zeros(len(table)))
    for key in range(2):
        assert_array_equal(scorer.block(p, batch, key).value, np.zeros((len(table), ENTITIES)))


@pytest.mark.parametrize("rules", [0, -1, 2.5, "many"])
def test_a_bad_limit_is_refused(rules):
    with pytest.raises(Error, match="whole number"):
        Patterns(rules)


def test_an_entity_with_thousands_of_relations_does_not_swamp_mining():
    table, further = family(1000), np.arange(4, 50_000)
    varied = [0 * further + 1000, further, further % 1000]
    assert (2, 2, 0, 0) in mined(facts(np.hstack([table.cells, varied]), 1001, 50_000))


def test_a_path_of_three_steps_is_found_only_when_asked_for():
    chains = np.random.default_rng(0).permutation(200).reshape(4, 50)
    links = [(chains[n], n, chains[n + 1]) for n in range(3)] + [(chains[0], 3, chains[3])]
    table = facts(np.hstack([np.broadcast_arrays(*link) for link in links]), 200, 4)
    short, long = (bind(Patterns(steps=n), table, Layout()).rules.T.tolist() for n in (2, 3))
    assert not short
    assert [rule for rule in long if rule[0] == 3] == [[3, 3, 0, 2, 4]]


def test_a_long_path_through_a_hub_is_left_out():
    members = np.arange(2, 402)
    links = [(members, 0, 0), (members, 1, members + 400), (members, 2, members[::-1] + 400)]
    table = facts(np.hstack([np.broadcast_arrays(*link) for link in links]), 802, 3)
    graph = bind(Patterns(), table, Layout()).graph
    assert graph.effort(np.array([0, 1, 2]), members[:64]) == pytest.approx(1 + 400 + 400)
    assert not mining._is_cheap(graph, np.array([0, 1, 2]), np.stack([members, members + 400]))
    assert mining._is_cheap(graph, np.array([2, 5, 2]), np.stack([members, members + 400]))


@pytest.fixture(scope="module")
def casts():
    """Relation 0 joins three entities, and relation 1 mostly the first and last of them."""
    rng = np.random.default_rng(0)
    a, b, c = rng.permutation(np.arange(1, 91)).reshape(3, 30)
    rows = [(0, *own) for own in zip(a, b, c, strict=True)]
    rows += [(1, first, last, 0) for first, last in zip(a[:25], c[:25], strict=True)]
    frame = pd.DataFrame(rows, columns=["relation", "a", "b", "c"]).astype(str)
    return ldb.read(frame.assign(c=frame["c"].replace("0", "")), keys=list(frame)).table()


def test_patterns_join_any_two_arguments_but_not_through_their_own_fact(casts):
    layout = Layout()
    scorer = bind(Patterns(steps=3), casts, layout)
    values = {name: np.ones(block.shape) for name, block in layout.blocks.items()}

    def scores(cells):
        return scorer.scores(Parameters(values), Batch(cells, casts.shape)).value

    long = casts.cells[:, casts.cells[0] == 0]
    assert sorted(scores(long)) == [0] * 5 + [1] * 25
    # A short fact has the long one's link, and the path through its middle argument.
    assert_array_equal(scores(casts.cells[:, casts.cells[0] == 1]), 2)
    batch = Batch(casts.cells, casts.shape)
    for key in casts.entity_keys:
        block = scorer.block(Parameters(values), batch, key).value
        assert_array_equal(block.ravel(), scores(batch.crossed(key, None).cells))
