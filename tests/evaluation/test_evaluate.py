"""Folds and given splits: what is hidden, what is ranked against what, and what is reported."""

import logging

import numpy as np
import pandas as pd
import pytest

import latentdb
from latentdb.validation.splits import hide

KEYS = ["subject", "relation", "object"]
QUICK = {"model": "complex(4)", "likelihood": "softmax", "iterations": 5, "calibrate": False}


def facts(*rows):
    return pd.DataFrame([row.split() for row in rows], columns=KEYS)


@pytest.fixture(scope="module")
def graph():
    cells = np.random.default_rng(0).permutation(30 * 3 * 30)[:400]
    subjects, relations, objects = np.unravel_index(cells, (30, 3, 30))
    return facts(*(f"e{s} r{r} e{o}" for s, r, o in zip(subjects, relations, objects, strict=True)))


def test_eleven_equal_scores_rank_sixth():
    """On a ring every entity is as frequent as any other."""
    ring = facts(*(f"e{n} next e{(n + 1) % 12}" for n in range(12)))
    found = latentdb.evaluate(ring, test=facts("e0 next e5"), **QUICK)
    assert found["baseline_mrr"] == pytest.approx(1 / 6)


def test_true_answers_of_all_three_splits_are_filtered():
    users = [f"u{n}" for n in range(6)]
    popular = [(user, item) for n, item in enumerate("abcd") for user in users[: 6 - n]]
    train = pd.DataFrame([*popular, ("me", "a")], columns=["user", "item"])
    valid, test = (pd.DataFrame({"user": "me", "item": list(own)}) for own in ("b", "cd"))
    found = latentdb.evaluate(train, valid=valid, test=test, **QUICK)
    # Both items rank first. Of the users who lack them, one or two list more, and one ties.
    by_user = [1 + 1 + 0.5, 1 + 2 + 0.5]
    assert found["baseline_mrr"] == pytest.approx(np.mean([1, 1, *np.reciprocal(by_user)]))


def test_ranks_are_those_of_the_predictions(graph):
    train, test = graph[:380], graph[380:]
    model, known, ranks = latentdb.fit(train, **QUICK), set(graph.itertuples(False, None)), []
    for fact in test.to_dict("records"):
        for key in ("subject", "object"):
            negatives = pd.DataFrame(fact | {key: [f"e{n}" for n in range(30)]})
            scores = model.predict(negatives)["score"]
            unknown = [row not in known for row in negatives.itertuples(False, None)]
            ranks.append(1 + (scores[unknown] > scores[negatives[key] == fact[key]].item()).sum())
    found = latentdb.evaluate(train, test=test, **QUICK)
    assert found["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert sum(own["facts"] for own in found["relations"].values()) == 20


def test_unseen_names_are_misses_and_reported(graph, caplog):
    train, seen = graph[:392], graph[392:]
    test = pd.concat([seen, facts("stranger r0 e1", "e1 r0 alien")])
    with caplog.at_level(logging.INFO, "latentdb"):
        found = latentdb.evaluate(train, test=test, **QUICK)
    assert found["unseen"] == 2
    assert found["mrr"] == pytest.approx(0.8 * latentdb.evaluate(train, test=seen, **QUICK)["mrr"])
    assert "2 of 10 test cells" in caplog.text


def test_only_the_right_type_competes():
    treats = [(f"drug{n}", f"disease{n % 3}") for n in range(3)]
    causes = [(f"gene{n}", f"disease{n % 3}") for n in range(50)]
    tables = {
        "treats": pd.DataFrame(treats, columns=["drug", "disease"]),
        "causes": pd.DataFrame(causes, columns=["gene", "disease"]),
    }
    test = {"treats": pd.DataFrame({"drug": ["drug0"], "disease": ["disease1"]})}
    keys = {"table": "treats", "test": test}
    assert latentdb.evaluate(tables, **keys, **QUICK)["mrr"] >= 0.5


def test_inverse_leakage_is_reported(caplog):
    train = facts(*(f"a{n} parent b{n}" for n in range(20)), "b0 child a0")
    with caplog.at_level(logging.INFO, "latentdb"):
        found = latentdb.evaluate(train, test=facts("b1 child a1", "b2 child a2"), **QUICK)
    assert found["inverse_share"] == 1
    assert "mere inverses" in caplog.text


def test_folds_are_disjoint_and_lose_nothing(graph):
    database = latentdb.read(pd.concat([graph[:100], graph[:10]]).assign(value=np.arange(110.0)))
    splits = [hide(database, fold, 3, seed=0).held_out[0] for fold in range(3)]
    for split in splits:
        assert len(split.training) + len(split.listed) == 110
        assert not split.training.mentions(split.listed.cells).any()
    held_out = np.concatenate([split.listed.values for split in splits])
    assert len(set(held_out)) == len(held_out) > 90


def test_no_entity_is_stranded(graph):
    database = latentdb.read(graph[:45])
    for fold in range(3):
        training = hide(database, fold, 3, seed=0).training.table()
        assert len(np.unique(training.cells[[0, 2]])) == training.shape[0]


def test_hidden_facts_do_not_leak_into_the_fit():
    """Nothing can predict a random graph. A smaller one would pool more holdouts, and be slower."""
    cells = np.argwhere(np.random.default_rng(0).random((40, 10, 40)) < 0.15)
    graph = facts(*(f"e{s} r{r} e{o}" for s, r, o in cells))
    found = latentdb.evaluate(graph, folds=2, iterations=10, max_seconds=600, threads=1)
    assert found["roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert found["calibration_error"] < 0.1
    assert {"auprc_sd", "baseline_auprc", "log_loss"} <= found.keys()


def test_thresholds_come_from_the_validation_negatives():
    cells = [(a, b) for a in range(20) for b in range(20)]
    true, false = (
        facts(*(f"e{a} likes e{b}" for a, b in cells if (a + b) % 2 == odd)).sample(
            frac=1, random_state=0
        )
        for odd in (0, 1)
    )
    parts = {"valid": true[:20], "test": true[20:40], "negatives": false[:20]}
    options = {"model": "rescal(2)", "likelihood": "gaussian", "penalty": 0.1, **parts}
    assert "accuracy" not in latentdb.evaluate(true[40:], **options)
    assert latentdb.evaluate(true[40:], valid_negatives=false[20:40], **options)["accuracy"] == 1


def test_a_validation_file_needs_a_test_file(graph):
    with pytest.raises(latentdb.Error, match="--test"):
        latentdb.evaluate(graph, valid=graph)
