"""Trees over the top of a large graph's ranking, and the search of a vast one."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.answers import narrowing, search
from latentdb.features.links import LINK_FEATURES, RELATION_FEATURES, link_features
from latentdb.selection.ensembles import combining, reranking
from latentdb.trees import Forest
from latentdb.validation.splits import fold_of

PLACES, OPTIONS = 1500, {"max_seconds": 1000, "iterations": 3, "missing": 0.1, "threads": 1}


@pytest.fixture(scope="module")
def graph():
    """Places link within groups of ten, too many for a model of rank 2 to tell. The first fifty
    are cities, and the next fifty their mayors. A tenth of the facts is removed."""
    rng = np.random.default_rng(0)
    starts = rng.integers(PLACES, size=9000)
    ends = starts // 10 * 10 + (starts + rng.integers(1, 10, len(starts))) % 10
    links = {
        "subject": starts,
        "relation": rng.choice(["road", "rail"], len(starts)),
        "object": ends,
    }
    mayors = {"subject": np.arange(50), "relation": "mayor", "object": np.arange(50, 100)}
    facts = pd.concat(map(pd.DataFrame, (links, mayors))).drop_duplicates()
    facts[["subject", "object"]] = "p" + facts[["subject", "object"]].astype(str)
    removed = rng.random(len(facts)) < 0.1
    return facts[~removed], facts[removed]


@pytest.fixture(scope="module")
def model(graph):
    return ldb.fit(graph[0], model='stack(["complex(2) | softmax | 0.01"])', **OPTIONS)


def found_among(suggested, removed):
    return len(suggested.merge(removed))


def test_walks_find_what_the_factors_cannot(graph, model, monkeypatch):
    def mrr():
        return ldb.evaluate(model, test=graph[1])["mrr"]

    with_trees = mrr()
    monkeypatch.setattr(model.answerer().scoring, "reranker", None)
    assert with_trees > 0.2
    assert with_trees > 1.3 * mrr()


def test_the_top_claims_what_is_found(graph, model):
    best = model.suggest(top=12_000)
    found = found_among(best, graph[1])
    assert found > 300
    assert best.probability.sum() == pytest.approx(found, rel=0.2)


def test_no_forest_learns_a_cell_by_heart_that_it_will_judge(graph, monkeypatch):
    taught = []
    monkeypatch.setattr(reranking, "_grown", lambda cells, _, own, *__: taught.append((cells, own)))
    ldb.fit(graph[0], model='stack(["complex(2) | softmax | 0.01"])', **OPTIONS)
    ((cells, folds),) = taught
    strays = pd.DataFrame(cells.T[fold_of(cells, reranking.FOLDS, 0) != folds])
    assert len(strays) > 100
    assert not strays.duplicated().any()


@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_every_route_gives_a_cell_one_number_and_the_top_is_a_sort(model, slope, monkeypatch):
    monkeypatch.setitem(vars(model.calibrators[0].reranker), "slope", slope)
    answerer, some = model.answerer(), [f"p{n}" for n in range(200, 270)]
    labels = answerer.table.domains[0].labels
    cells = pd.MultiIndex.from_product([some, ["road"], labels], names=answerer.table.keys)
    every = model.predict(cells.to_frame(index=False))
    new = every[(every.probability < 1) & (every.subject != every.object)]
    where = {"subject": some, "relation": "road"}
    assert model.suggest(where, top=30).probability.tolist() == pytest.approx(
        new.probability.nlargest(30).tolist(), rel=1e-6
    )
    each = model.suggest(where, top=1, per="subject").set_index("subject").probability
    assert each[some].tolist() == pytest.approx(
        new.groupby("subject").probability.max()[some].tolist(), rel=1e-6
    )
    contexts = answerer.table.cells[:, :5].copy()
    block = answerer.merit_block(contexts, 2, np.arange(PLACES, dtype=np.int32))
    asked = contexts[:, :1].repeat(PLACES, axis=1)
    asked[2] = range(PLACES)
    assert block[0] == pytest.approx(answerer.scores(asked), abs=1e-4)
    ranks = answerer.ranks(asked[:, :300].copy(), 2, asked[:, :0])
    near = ranks < 20
    assert ranks[near] == pytest.approx(pd.Series(-block[0]).rank()[:300][near].to_numpy(), abs=0.5)


def test_trees_are_saved_and_serve_new_entities(graph, model, tmp_path):
    model.save(tmp_path / "graph.ldb")
    loaded = ldb.load(tmp_path / "graph.ldb")
    pd.testing.assert_frame_equal(loaded.predict(graph[1]), model.predict(graph[1]))
    new = pd.DataFrame({"subject": "new", "relation": "road", "object": ["p700", "p702", "p704"]})
    best = ldb.extend(loaded, new).suggest({"subject": "new"}, top=3)
    assert (best.object.str[1:].astype(int) // 10 == 70).all()


def test_a_new_relation_of_one_fact_claims_next_to_nothing(model):
    one = pd.DataFrame({"subject": ["p300"], "relation": "ferry", "object": "p301"})
    assert ldb.extend(model, one).suggest({"relation": "ferry"}, top=1000).probability.sum() < 2


def test_a_vast_graph_gets_scores_where_there_is_no_time_to_check_its_top(graph, monkeypatch):
    monkeypatch.setattr("latentdb.selection.search.VAST", 1e6)
    assert "score" in ldb.fit(graph[0], max_seconds=0.2).suggest({"subject": "p300"})


def test_a_file_whose_trees_read_beyond_the_features_is_refused(model, tmp_path, monkeypatch):
    nodes = np.int32([[1 + LINK_FEATURES + RELATION_FEATURES, 1, 1, 1], [-1, 0, 0, 0]])
    forest = Forest(np.zeros(1), np.zeros(1, np.int32), nodes, np.zeros(2, np.float32))
    monkeypatch.setitem(vars(model.calibrators[0].reranker), "forests", (forest,))
    model.save(tmp_path / "bad.ldb")
    with pytest.raises(ldb.Error, match="trees are wrong"):
        ldb.load(tmp_path / "bad.ldb")


def test_link_features_are_of_the_cell_alone(model):
    table = model.answerer().table
    cells = table.sample(200, np.random.default_rng(0))
    cells[2, :100] = table.cells[2, :100]
    together = link_features(table, cells)
    assert together.shape == (200, LINK_FEATURES)
    assert np.array_equal(link_features(table, cells[:, ::-1])[::-1], together, equal_nan=True)


def test_a_narrowed_search_keeps_to_the_types_and_rules(graph, model, monkeypatch):
    table = model.answerer().table
    mayor = {1: np.flatnonzero(table.domains[1].labels == "mayor")}
    (box,), later = narrowing.typed_boxes(
        table, [table.boxes[0].within(mayor)], [1000, 1e7], lambda box: box.size
    )
    assert box.size + sum(one.size for one in later) == PLACES**2
    assert {int(label[1:]) // 50 for label in table.domains[0].labels[box.labels[0]]} == {0}
    assert {int(label[1:]) // 50 for label in table.domains[2].labels[box.labels[2]]} == {1}
    exact = model.suggest(top=200)
    monkeypatch.setattr(search, "VAST", 1e6)
    monkeypatch.setattr(search, "RULED_WORK", 200)
    monkeypatch.setattr(search, "BOX_WORK", 1)
    monkeypatch.setattr(search, "NARROWED", 1e7)
    narrowed = model.suggest(top=200)
    assert len(narrowed.merge(exact)) > 150
    monkeypatch.setattr(search, "RULED_WORK", 1e9)
    assert len(model.suggest(top=200).merge(exact)) < 100
    pd.testing.assert_frame_equal(model.suggest(top=200, exact=True), exact)


def test_a_cell_that_many_rules_propose_counts_once(graph):
    table = ldb.read(graph[0]).table()
    cells = narrowing.ruled_cells(table, table.boxes, 15_000)
    assert np.unique(cells, axis=1).shape[1] == 15_000


def test_the_busiest_rows_of_each_relation_are_searched_first():
    rows = [("hub", "many", f"o{n}") for n in range(30)] + [("chief", "few", n) for n in "xyz"]
    rows += [(f"o{n}", relation, "x") for n in range(20) for relation in ("many", "few")]
    table = ldb.read(pd.DataFrame(rows, columns=["subject", "relation", "object"])).table()
    subjects = narrowing.busy_rows(table, table.cells, 2, 2)[0]
    assert set(table.domains[0].labels[subjects]) == {"hub", "chief"}


def test_a_graph_too_large_for_count_features_claims_what_is_found(monkeypatch):
    rng = np.random.default_rng(0)
    cells = (np.array([[20_000], [20], [20_000]]) * rng.random((3, 80_000)) ** 4).astype(int)
    cells[2] = cells[2] // 20 * 20 + (cells[0] + cells[1]) % 20
    facts = "e" + pd.DataFrame(cells.T, columns=["subject", "relation", "object"]).astype(str)
    facts = facts.drop_duplicates()
    removed = rng.random(len(facts)) < 0.1
    monkeypatch.setattr(combining, "_stacking_share", lambda _: None)
    model = ldb.fit(facts[~removed], model='stack(["complex(8) | softmax | 0.01"])', **OPTIONS)
    best = model.suggest(top=2000)
    found = found_among(best, facts[removed])
    assert found > 100
    assert best.probability.sum() == pytest.approx(found, rel=0.25)
