import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import latentdb as ldb
from latentdb.models import Filter
from latentdb.selection import candidates as choosing
from latentdb.selection.request import Request
from latentdb.solvers import Budget
from latentdb.training import filter_parts

USERS, PLACES = 150, 120


def visits(seed=0):
    """Users on a ring, who visit the places near them."""
    gaps = np.abs(np.arange(USERS)[:, None] / USERS - np.arange(PLACES) / PLACES)
    chances = np.where(np.minimum(gaps, 1 - gaps) < 0.06, 0.6, 0.003)
    return np.random.default_rng(seed).random(chances.shape) < chances, chances


def frame(listed):
    users, places = np.nonzero(listed)
    return pd.DataFrame({"user": [f"u{n}" for n in users], "place": [f"p{n}" for n in places]})


def share_near(found):
    users, places = (found[key].astype(str).str[1:].astype(int) for key in ("user", "place"))
    return np.mean(visits()[1][users % USERS, places] > 0.5)


@pytest.fixture(scope="module")
def model():
    return ldb.fit(frame(visits()[0]), model="filter(8, neighbours=16)")


def test_with_every_neighbour_the_regressions_are_those_of_ease():
    x = (np.random.default_rng(0).random((12, 40)) < 0.4).astype(np.float32)
    found, weights = filter_parts._regressions(csr_array(x), 64, 1.0, Budget())
    for times, own in zip(filter_parts.PENALTIES, weights, strict=True):
        inverse = np.linalg.inv(x @ x.T + times * x.sum(axis=1).mean() * np.eye(12))
        exact = np.eye(12) - inverse / inverse.diagonal()[:, None]
        assert_allclose(filter_parts.by_neighbour(found, own).toarray(), exact, atol=3e-3)


def test_the_low_pass_keeps_the_leading_singular_vectors():
    x = visits()[0].astype(np.float32)
    u, v = filter_parts._low_pass([csr_array(x), csr_array(x.T)], 5, 0, Budget())
    scales = np.sqrt(np.outer(x.sum(axis=1), x.sum(axis=0)))
    left, values, right = np.linalg.svd(x / scales)
    assert_allclose(u @ v.T, scales * (left[:, :5] * values[:5] @ right[:5]), atol=0.02)


def test_it_finds_what_is_near_and_names_a_reason(model):
    found = model.suggest(top=2, per="user")
    assert share_near(found) > 0.9
    assert model.suggest(top=5, explain=True).because.str.contains("like").all()


def test_its_vectors_are_the_factors_that_users_see(model):
    shapes = {key: model.factors[key].shape for key in ("user", "place")}
    assert shapes == {"user": (USERS, 8), "place": (PLACES, 8)}


def with_actions():
    parts = {"saw": visits(1)[0], "bought": visits(2)[0][:100]}
    rows = pd.concat(frame(listed).assign(action=name) for name, listed in parts.items())
    database = ldb.read(rows[["user", "action", "place"]], relation="action")
    return ldb.fit(database, model="filter(4, neighbours=8)", calibrate=False)


@pytest.mark.parametrize("actions", [False, True])
def test_a_cell_has_one_score_along_every_key(model, actions):
    scoring = (with_actions() if actions else model).answerer().scoring
    shape = scoring.table.shape
    scores = scoring.scores(np.indices(shape, np.int32).reshape(len(shape), -1)).reshape(shape)
    for key, size in enumerate(shape):
        contexts = np.indices(np.where(np.arange(len(shape)) == key, 1, shape), np.int32)
        expected = np.moveaxis(scores, key, -1).reshape(-1, size)
        for labels in (np.arange(size, dtype=np.int32), np.arange(1, size, 3, dtype=np.int32)):
            block = scoring.sides(key).block(contexts.reshape(len(shape), -1), labels)
            assert_allclose(block, expected[:, labels], atol=1e-3)


def test_predict_suggest_and_query_agree_also_when_saved(model, tmp_path):
    model.save(tmp_path / "visits.ldb")
    best = model.suggest({"user": "u3"}, top=4)
    sql = f"SELECT place FROM {model.database.tables[0].name} WHERE user = 'u3'"
    for same in (ldb.load(tmp_path / "visits.ldb"), pickle.loads(pickle.dumps(model))):
        answers = same.predict(best[["user", "place"]]).probability
        assert_allclose(answers, best.probability, rtol=1e-4)
        queried = same.query(sql).set_index("place").probability
        assert_allclose(queried[best.place], best.probability, rtol=1e-4)


def test_a_neighbour_out_of_range_is_refused(model, tmp_path):
    spoilt = pickle.loads(pickle.dumps(model))
    next(iter(spoilt.members[0].layout.blocks.values())).rows[0, 0] = USERS
    spoilt.save(tmp_path / "bad.ldb")
    with pytest.raises(ldb.Error, match="neighbour is out of range"):
        ldb.load(tmp_path / "bad.ldb")


def test_extend_serves_a_new_user(model):
    new = pd.DataFrame({"user": f"u{USERS + 75}", "place": ["p57", "p59", "p61", "p63"]})
    assert share_near(ldb.extend(model, new).suggest({"user": new.user[0]}, top=5)) == 1


def test_the_default_tries_it_on_many_facts_of_two_keys(monkeypatch):
    database = ldb.read(frame(visits()[0]))

    def tried(database, request=Request()):  # noqa: B008
        found = choosing.candidates(database, request, 60)
        return any(isinstance(one.recipe.model, Filter) for one in found)

    assert not tried(database)
    monkeypatch.setattr(choosing, "FILTERED_FACTS", 1000)
    assert tried(database)
    assert not tried(database, Request(rank=(4,)))
    assert not tried(replace(database, tables=(replace(database.tables[0], unlisted="unknown"),)))


def test_it_is_stacked_with_factors():
    both = 'stack(["ease(neighbours=8)", "cp(4) | gaussian"])'
    assert share_near(ldb.fit(frame(visits()[0]), model=both).suggest(top=100)) > 0.9


@pytest.mark.parametrize("rows", [[("a", "x")], [("a", "x"), ("b", "y"), ("b", "x")]])
def test_a_tiny_table_gets_finite_scores(rows):
    fitted = ldb.fit(pd.DataFrame(rows, columns=["user", "place"]), model="filter(4)")
    assert np.isfinite(fitted.answerer().scores(np.zeros((2, 1), np.int32))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "ease+bias"}, "part of no sum"),
        ({"model": "ease", "likelihood": "gaussian"}, "worked out directly"),
        ({"model": "ease(neighbours=0)"}, "whole number"),
        ({"model": "ease", "unlisted": "unknown"}, "count as false"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ldb.Error, match=message):
        ldb.fit(frame(visits()[0]), **options)
