"""Top-k and ranks, against sorting every cell."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fitted.handmade import KEYS, domain, every_cell, fitted, listed, rows, table, triples
from latentdb.answers import search
from latentdb.errors import Error
from latentdb.fitted import scoring
from latentdb.tables import Box, Domain

MODELS = [
    "cp(3)",
    "rescal(3)+bias",
    "tucker(3, constant=True)",
    "fm(2)",
    "mlp(3)",
    "suns-p(2)+suns-s(2)",
    "complex(2)+patterns",
    ["complex(2)", "ntn(2)"],
]


def typed(data, seed):
    """Each relation allows its listed labels and a few others."""
    rng, boxes = np.random.default_rng(seed), []
    for relation in range(data.relations):
        cells = np.concatenate([data.cells, data.blanks], axis=1)
        cells = cells[:, cells[1] == relation]
        ends = [np.union1d(cells[k], rng.integers(data.shape[k], size=3)) for k in (0, 2)]
        boxes.append(Box((np.int32(ends[0]), np.int32([relation]), np.int32(ends[1]))))
    return replace(data, types=tuple(boxes))


def by_sorting(model, where, top, per, include_known):
    data, cells = model.database.tables[0], every_cell(model)
    cells = cells[:, np.any([box.contains(cells) for box in data.boxes], axis=0)]
    frame = model.predict(rows(data, cells[:, cells[0] != cells[2]]))
    frame = frame if include_known else frame[frame.known.isna()]
    for key, labels in where.items():
        frame = frame[frame[key].isin(labels)]
    frame = frame.sort_values(model.answerer().column, ascending=False)
    return frame.groupby(per).head(top) if per else frame.head(top)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    name=st.sampled_from(MODELS),
    likelihood=st.sampled_from(["bernoulli-logit", "bernoulli-odds", "softmax", "multinomial-log"]),
    seed=st.integers(0, 99),
    types=st.booleans(),
    where=st.sampled_from([{}, {"subject": ["e1", "e5"]}, {"relation": ["r1"], "object": ["e2"]}]),
    top=st.sampled_from([1, 3, 15, 5000]),
    per=st.sampled_from([None, *KEYS]),
    include_known=st.booleans(),
    small=st.booleans(),
)
def test_top_k_equals_a_sort(name, likelihood, seed, types, where, top, per, include_known, small):
    counts = likelihood == "multinomial-log"
    data = triples(40, 3, 150, blanks=9, seed=seed, kind="counts" if counts else "facts")
    scales = np.array([1.0, 3.0, 0.5]) if counts else None
    model = fitted(typed(data, seed) if types else data, name, likelihood, seed, scales=scales)
    with pytest.MonkeyPatch.context() as patch:
        if small:
            for setting, value in [
                ("TILE_CELLS", 200),
                ("CONTEXT_FLOATS", 400),
                ("FEW_CONTEXTS", 0),
            ]:
                patch.setattr(search, setting, value)
            patch.setattr(search, "QUICK", 1e5)
        found = model.suggest(where, top, per, include_known)
    expected, column = by_sorting(model, where, top, per, include_known), model.answerer().column
    if per:
        found, expected = (frame.sort_values(per, kind="stable") for frame in (found, expected))
    assert len(set(listed(found))) == len(found)
    assert_allclose(found[column], expected[column], rtol=1e-4)
    assert_allclose(model.predict(found[KEYS])[column], found[column], rtol=1e-4)
    assert include_known or model.predict(found[KEYS]).known.isna().all()


def test_without_missing_facts_suggestions_keep_their_order():
    model = fitted(triples())
    none = model.suggest(missing=0)
    assert listed(none) == listed(model.suggest()) and (none.probability == 0).all()


def test_loops_are_suggested_only_where_the_relation_has_one():
    data = triples()
    cells = np.concatenate([data.cells, [[4], [1], [4]]], axis=1, dtype=np.int32)
    found = fitted(replace(data, cells=cells, values=np.ones(len(data) + 1))).suggest(top=999)
    assert list(found[found.subject == found.object].relation) == ["r1"] * 11


def test_padding_is_suggested_only_where_it_belongs():
    things = Domain("things", np.array(["", "a", "b", "c"], object))
    keys = {"relation": domain("relation", 2), "x": things, "y": things, "z": things}
    found = fitted(table(keys, [[0, 1], [1, 1], [2, 2], [0, 3]], relation=0)).suggest(top=999)
    assert len(found) == 5 + 17 and (found[["x", "y"]] != "").all(axis=None)
    assert ((found.z == "") == (found.relation == "r0")).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"subject": "e111"}}, "no subject 'e111'. Did you mean 'e11'"),
        ({"where": {"who": "e1"}}, "its keys are subject, relation, object"),
        ({"where": "e1"}, "maps keys to labels"),
        ({"per": "who"}, "no key 'who'"),
        ({"top": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(Error, match=message):
        fitted(triples()).suggest(**options)


def test_a_large_search_is_pruned_in_bounded_memory(monkeypatch):
    model = fitted(triples(50_000, 4, 1000), "rescal(8)+bias")
    vectors = model.parameters["rescal/entity"]
    vectors *= np.random.default_rng(0).pareto(2, (50_000, 1)).astype(np.float32)
    model.suggest({"subject": "e1"})
    scored, tile = [], scoring.Sides.sums

    def counting(self, contexts, u, labels, v):
        scored.append(len(u) * len(v))
        return tile(self, contexts, u, labels, v)

    monkeypatch.setattr(scoring.Sides, "sums", counting)
    tracemalloc.start()
    found = model.suggest(top=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(scored) < 1e10 / 100 and peak < 300e6
    hubs = [f"e{n}" for n in np.argsort(-np.linalg.norm(vectors, axis=1))[:300]]
    assert listed(found) == listed(model.suggest({"subject": hubs, "object": hubs}, top=10))


def test_a_hopeless_search_is_refused():
    model = fitted(triples(100_000, 50, 1000), "mlp(4)")
    with pytest.raises(Error, match="--where subject=LABEL"):
        model.suggest(exact=True)
    assert model.preview() is None
    assert len(model.suggest({"subject": "e1", "relation": "r1"})) == 20


def test_a_table_past_2_to_the_63_cells():
    keys = {name: domain(name, 60_000) for name in "abcde"}
    model = fitted(table(keys, [np.arange(60_000)] * 5), "cp(2)")
    assert model.predict([("a7", "b7", "c7", "d7", "e7")]).probability[0] == 1
    found = model.suggest({name: f"{name}7" for name in "abcd"}, top=60_000)
    assert len(found) == 59_999 and "e7" not in set(found.e)
    with pytest.raises(Error, match="--where"):
        model.suggest()


@pytest.mark.parametrize("key", [0, 1, 2])
@pytest.mark.parametrize("types", [False, True])
@pytest.mark.parametrize("name", ["complex(3)", "rescal(3)+patterns", ["cp(2)", "mlp(3)"]])
def test_ranks_equal_those_derived_from_scores(name, types, key):
    data = triples(30, 3, 120)
    model = fitted(typed(data, 0) if types else data, name, "softmax")
    answerer, cells = model.answerer(), every_cell(model)
    answerer.scoring.sides(key).tile_columns = 7
    rivals = np.any([box.contains(cells) for box in answerer.table.boxes], axis=0)
    rivals &= data.index.find(cells) < 0
    z = np.where(rivals, model.scores(cells), -np.inf).reshape(data.shape)
    lines = np.moveaxis(z, key, -1)[tuple(np.delete(data.cells, key, axis=0))]
    expected = 1 + (lines > model.scores(data.cells)[:, None]).sum(axis=1)
    assert_array_equal(answerer.ranks(data.cells, key, data.cells), expected)


@pytest.mark.parametrize("name", ["complex(67)", "rescal(19)+suns-p(2)", "mlp(5)"])
@pytest.mark.parametrize("queries", [1, 7, 700])
def test_ties_share_their_mean_rank(name, queries):
    keys = {"a": domain("a", 9), "r": domain("r", 2), "b": domain("b", 11)}
    model = fitted(table(keys, Box.whole((9, 2, 11)).cells(), relation=1), name)
    for block, array in zip(
        model.members[0].layout.blocks.values(), model.parameters.values(), strict=True
    ):
        if block.domain == "b" or block.rows is not None:
            array[:] = array[0]
    cells = Box.whole((9, 2, 11)).sample(queries, np.random.default_rng(0))
    assert (model.answerer().ranks(cells, 2, cells[:, :0]) == 6).all()


def test_a_cell_outside_the_types_has_no_rank():
    box = Box((np.int32([0, 1]), np.int32([1])))
    data = table({"a": domain("a", 3), "b": domain("b", 2)}, [[0], [1]], types=(box,))
    ranks = fitted(data).answerer().ranks(np.int32([[0, 2], [1, 1]]), 1, data.cells)
    assert list(ranks) == [1, np.inf]
