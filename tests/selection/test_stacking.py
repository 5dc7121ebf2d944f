"""The second stage: what it adds, and that the result is still one sum."""

import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import latentdb
from latentdb.likelihoods import sigmoid
from latentdb.selection.ensembles import count_features
from latentdb.selection.ensembles.stacking import refresh
from latentdb.tables import Box
from latentdb.validation.regression import ConditionalLogit, regress


def every_cell(model):
    return Box.whole(model.database.table().shape).cells()


def test_it_beats_each_member(stacked):
    assert len(stacked.members) == len(stacked.summary["members"]) + 1 > 2
    alone = min(tried["hidden_loss"] for tried in stacked.summary["tried"])
    assert stacked.summary["hidden"]["data"]["log_loss"] < 0.95 * alone


@pytest.mark.parametrize("top", [50, 200, 2000])
def test_the_top_claims_what_is_found(stacked, clans, removed, top):
    best = stacked.suggest(top=top)
    found = len(best[list(clans)].merge(clans[removed]))
    assert best["probability"].sum() == pytest.approx(found, rel=0.15)


@pytest.mark.parametrize("key", range(3))
def test_blocks_agree_with_single_cells(stacked, key):
    shape, sides = stacked.database.table().shape, stacked.answerer().scoring.sides(key)
    labels = np.arange(shape[key], dtype=np.int32)[::-1]
    block = sides.block(Box.whole(shape).contexts(key).cells(), labels)
    dense = np.moveaxis(stacked.scores(every_cell(stacked)).reshape(shape), key, -1)
    assert_allclose(block, dense.reshape(block.shape)[:, labels], atol=1e-3)


def test_every_route_gives_one_number(stacked):
    best = stacked.suggest(top=30)
    cells = best[["subject", "relation", "object"]]
    assert_allclose(stacked.predict(cells)["probability"], best["probability"], rtol=1e-6)
    subject, relation, object_ = cells.iloc[-1]
    sql = f"select object from data where subject = '{subject}' and relation = '{relation}'"
    rows = stacked.query(sql).set_index("object")
    assert rows["probability"][object_] == pytest.approx(best["probability"].iloc[-1], rel=1e-5)


def test_the_top_is_that_of_a_full_sort(stacked):
    cells, answerer = every_cell(stacked), stacked.answerer()
    cells = cells[:, ~answerer.table.mentions(cells) & (cells[0] != cells[2])]
    expected = np.sort(answerer.answers(np.ascontiguousarray(cells), 0.2))[::-1][:50]
    assert_allclose(stacked.suggest(top=50)["probability"], expected, rtol=1e-4)


def test_it_survives_the_model_file(stacked, tmp_path):
    stacked.save(tmp_path / "model.ldb")
    loaded, cells = latentdb.load(tmp_path / "model.ldb"), every_cell(stacked)
    assert_allclose(loaded.scores(cells), stacked.scores(cells))
    again = refresh(loaded.database, loaded.members)[-1]
    for name, values in stacked.members[-1].values.items():
        assert_allclose(again.values[name], values, atol=1e-4)


def test_new_facts_change_the_offsets(stacked, clans, removed):
    """Once a pair has its term, its other terms become unlikely."""
    new = clans[removed].head(20)
    others = new.assign(relation=((new["relation"].astype(int) + 1) % 5).astype(str))
    before, after = stacked, latentdb.extend(stacked, new, threads=1)
    chances = [model.predict(others)["probability"].sum() for model in (before, after)]
    assert chances[1] < chances[0] / 3


def test_the_printed_options_repeat_the_choice(stacked, clans, removed):
    option, model = shlex.split(stacked.summary["repeat_with"])
    again = latentdb.fit(clans[~removed], model=model, max_seconds=600, threads=1)
    assert option == "--model"
    assert sorted(again.summary["members"]) == sorted(stacked.summary["members"])
    metrics = (one.summary["hidden"]["data"]["auprc"] for one in (again, stacked))
    assert next(metrics) == pytest.approx(next(metrics), abs=0.02)


@pytest.mark.parametrize("model", ["stack", "stack(['cp'])", "stack(['cp(2) | | much'])"])
def test_a_bad_stack_is_refused(clans, model):
    with pytest.raises(latentdb.Error, match=r"member|penalty"):
        latentdb.fit(clans, model=model)


def test_normalizers_match_a_dense_calculation(stacked):
    table, member = stacked.database.table(), count_features.Directed(stacked.members[0], 0)
    powers = np.exp(member.toward(2).scores(every_cell(stacked))).reshape(table.shape)
    listed = np.zeros(table.shape, bool)
    listed[tuple(table.cells)] = True
    own, others = (
        count_features.margin_features(table, [member], (0, 1), count_features.SCORED + n)
        for n in range(2)
    )
    sums = [(powers * mask).sum(axis=2) for mask in (listed, ~listed, 1)]
    assert_allclose(np.exp(own.statistics[:, 0]), sums[0][tuple(own.rows)], rtol=1e-3)
    assert_allclose(np.exp(others.statistics.T), [s.ravel() for s in sums[1:]], rtol=1e-3)


def test_the_regression_finds_the_minimum():
    rng = np.random.default_rng(0)
    x, leads, counts = rng.normal(size=(200, 3)), rng.normal(size=(50, 4, 3)), rng.random((50, 4))
    truth = 0.9 * (x @ [1, -1, 2] + rng.logistic(size=200) > 0)

    def loss(theta):
        ranking = np.log1p((counts * np.exp(leads @ theta)).sum(axis=1)).sum()
        return (np.logaddexp(0, x @ theta) - truth * (x @ theta)).sum() + ranking + theta @ theta

    parts = [
        ConditionalLogit.of_truths(x, truth, np.ones(200)),
        ConditionalLogit(leads, counts, np.ones(50)),
    ]
    expected = minimize(loss, np.zeros(3), bounds=[(0, None)] * 3).x
    assert_allclose(regress(parts, 2 * np.eye(3), np.zeros(3)), expected, atol=5e-3)


@pytest.mark.parametrize("seed", range(10))
def test_the_regression_does_not_stall_beside_a_bound(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 1)) + 0.05 * rng.normal(size=(500, 6))
    truth = 1.0 * (rng.random(500) < sigmoid(x @ rng.normal(0, 5, 6)))
    part, start = ConditionalLogit.of_truths(x, truth, np.ones(500)), np.full(6, 1e-3)
    lowest = minimize(part.loss, start, bounds=[(0, None)] * 6).fun
    assert part.loss(regress([part], np.zeros((6, 6)), np.zeros(6), start)) < 1.0002 * lowest
