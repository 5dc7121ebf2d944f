"""New rows and new labels join a fitted model, for every model and likelihood."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

GROUPS = 3


def group(label):
    return int(label[1:]) % GROUPS


def friends(people=45, seed=0):
    """People like their own group, and know the next one."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"p{s}", relation, f"p{o}")
        for s in range(people)
        for o in range(people)
        for shift, relation in enumerate(["likes", "knows"])
        if s != o and (s + shift - o) % GROUPS == 0 and rng.random() < 0.6
    ]
    return pd.DataFrame(rows, columns=["subject", "relation", "object"])


def split(frame, newcomers):
    new = frame.isin(newcomers).any(axis=1)
    return frame[~new], frame[new]


def answers(model, cells, **options):
    found = model.predict(cells, **options)
    return found[model.answerer(options.get("table")).column].to_numpy()


def every(subjects, objects, relation="likes"):
    cells = [(s, relation, o) for s in subjects for o in objects if s != o]
    return pd.DataFrame(cells, columns=["subject", "relation", "object"])


def auc(scores, truth):
    return np.mean(scores[truth][:, None] > scores[~truth])


def unlisted(model, cells):
    return cells[model.predict(cells)["known"].fillna(0).to_numpy() == 0]


OLD = [f"p{n}" for n in range(42)]
NEW = ["p42", "p43", "p44"]


@pytest.mark.parametrize(
    ("model", "likelihood", "penalty"),
    [
        ("cp(6)", "gaussian", 1),
        ("cp(6)", "bernoulli-odds", None),
        ("cp(6)", "bernoulli-poisson", None),
        ("rescal(4)+patterns", "bernoulli-logit", 1),
        ("tucker(4)", "gaussian", 1),
        ("complex(4)", "softmax", None),
        ("complex(4)+bias", "bpr", 1),
        ("suns-s(3)", "gaussian", 1),
        ("ntn(3)", "bernoulli-logit", 0.3),
        ("linked(4)", "bernoulli-logit", 1),
    ],
)
def test_newcomers_are_predictable_and_old_answers_stay(model, likelihood, penalty):
    old, new = split(friends(), NEW)
    settings = {"likelihood": likelihood, "penalty": penalty, "iterations": 40, "threads": 1}
    fitted = ldb.fit(old, model=model, calibrate=False, **settings)
    cells = unlisted(fitted, every(OLD, OLD))
    before, kept = answers(fitted, cells), {n: v.copy() for n, v in fitted.parameters.items()}
    extended = ldb.extend(fitted, new, threads=1)

    theirs = unlisted(extended, every(NEW, OLD))
    truth = (theirs["subject"].map(group) == theirs["object"].map(group)).to_numpy()
    assert auc(answers(extended, theirs), truth) > 0.9
    assert np.corrcoef(before, answers(extended, cells))[0, 1] > 0.98
    assert all(np.array_equal(kept[name], values) for name, values in fitted.parameters.items())
    assert (fitted.predict(theirs)["note"] == "unseen subject").all()


def test_the_default_fit_is_extended_with_all_its_members(tmp_path):
    old, new = split(friends(), NEW)
    fitted = ldb.fit(old, iterations=6, max_seconds=600, threads=1)
    ldb.extend(fitted, new).save(tmp_path / "new.ldb")
    extended = ldb.load(tmp_path / "new.ldb")
    assert len(extended.members) == len(fitted.members)
    theirs = unlisted(extended, every(NEW, OLD))
    truth = (theirs["subject"].map(group) == theirs["object"].map(group)).to_numpy()
    assert auc(answers(extended, theirs), truth) > 0.9


@pytest.fixture(scope="module")
def calibrated():
    return ldb.fit(split(friends(90), ["p87", "p88", "p89"])[0], model="rescal(4)+bias", threads=1)


def test_a_saved_model_takes_three_facts_about_a_newcomer(calibrated, run):
    calibrated.save("old.ldb")
    every(["zoe"], ["p0", "p3", "p6"]).to_csv("new.csv", index=False)
    every(["zoe"], ["p9", "p10", "p0"]).to_csv("cells.csv", index=False)
    assert "3 rows" in run("extend", "old.ldb", "new.csv", "-o", "new.ldb").err
    header, *rows = run("predict", "new.ldb", "cells.csv").rows
    same, other, listed = (float(row[header.index("probability")]) for row in rows)
    assert listed == 1 > same > other
    cells = every(OLD, OLD)
    assert answers(ldb.load("new.ldb"), cells) == pytest.approx(answers(calibrated, cells))


def test_the_calibration_holds_for_newcomers(calibrated):
    new = split(friends(90), ["p87", "p88", "p89"])[1]
    given = new.sample(frac=0.9, random_state=0)
    extended = ldb.extend(calibrated, given)
    everyone = [f"p{n}" for n in range(90)]
    pairs = [(everyone[87:], everyone), (everyone[:87], everyone[87:])]
    cells = pd.concat([every(*pair, r) for pair in pairs for r in ("likes", "knows")])
    assert answers(extended, unlisted(extended, cells), missing=0.1).sum() == pytest.approx(
        len(new) - len(given), rel=0.5
    )


def test_known_facts_change_nothing(calibrated):
    extended = ldb.extend(calibrated, split(friends(90), ["p87", "p88", "p89"])[0])
    for name, values in calibrated.parameters.items():
        assert np.array_equal(values, extended.parameters[name])


def test_a_new_relation_is_learnt(calibrated):
    likes = friends(87, seed=1).query("relation == 'likes'").assign(relation="helps")
    extended = ldb.extend(calibrated, likes)
    cells = unlisted(extended, every(OLD, OLD, "helps"))
    truth = (cells["subject"].map(group) == cells["object"].map(group)).to_numpy()
    assert auc(answers(extended, cells), truth) > 0.95


def grid(column):
    """Values of rank 2 for 40 users and 20 items."""
    rng = np.random.default_rng(0)
    values = rng.uniform(0.2, 4, (40, 2)) @ rng.uniform(0.2, 4, (2, 20))
    cells = [(f"u{u}", f"i{i}", round(value)) for (u, i), value in np.ndenumerate(3 * values)]
    return pd.DataFrame(cells, columns=["user", "item", column])


@pytest.mark.parametrize("likelihood", ["gaussian", "huber", "gamma", "gamma-log"])
def test_measurements_of_a_newcomer_are_recovered(likelihood):
    old, new = split(grid("value"), ["u39"])
    model = "cp(2)+bias" if likelihood == "gamma-log" else "cp(2)"
    fitted = ldb.fit(old, model=model, likelihood=likelihood, penalty=0.001, threads=1)
    found = answers(ldb.extend(fitted, new[:10]), new[10:])
    assert found == pytest.approx(new["value"][10:].to_numpy(), rel=0.15)


@pytest.mark.parametrize("likelihood", ["poisson", "poisson-log", "multinomial", "multinomial-log"])
def test_expected_counts_keep_their_totals(likelihood):
    old, new = split(grid("count"), ["u38", "u39"])
    model = "cp(2)+bias" if likelihood.endswith("log") else "cp(2)"
    extended = ldb.extend(ldb.fit(old, model=model, likelihood=likelihood, threads=1), new)
    for part in (old, new):
        assert answers(extended, part).sum() == pytest.approx(part["count"].sum(), rel=0.03)


def test_an_old_label_follows_its_many_new_rows():
    rows = grid("value")
    own = rows[rows["user"] == "u0"]
    fitted = ldb.fit(
        rows.drop(own.index[2:]), model="cp(2)", penalty=0.01, iterations=50, threads=1
    )
    later = own[2:].assign(value=3 * own["value"][2:])
    found = answers(ldb.extend(fitted, later[:12]), later[12:])
    assert found == pytest.approx(later["value"][12:].to_numpy(), rel=0.25)


def test_a_label_without_values_gets_the_typical_answer():
    rows = grid("value")
    fitted = ldb.fit(rows, model="cp(2)", iterations=50, threads=1)
    blank = pd.DataFrame({"user": ["new"], "item": ["i0"], "value": [np.nan]})
    found = ldb.extend(fitted, blank).predict()
    assert found["support"].tolist() == [0]
    assert found["expected"][0] == pytest.approx(rows.query("item == 'i0'")["value"].mean(), 0.05)


def test_one_seed_gives_one_result(calibrated):
    new = every(["zoe"], ["p0", "p3"])
    first, second = (ldb.extend(calibrated, new, seed=3).parameters for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_mistakes_are_named(calibrated):
    with pytest.raises(ldb.Error, match="object"):
        ldb.extend(calibrated, pd.DataFrame({"subject": ["a"], "relation": ["likes"]}))
    with pytest.raises(ldb.Error, match="max_seconds"):
        ldb.extend(calibrated, friends(), max_seconds=-1)
    with pytest.raises(ldb.Error, match=r"latentdb\.load"):
        ldb.extend("family.ldb", friends())
    counts = ldb.fit(grid("value"), model="cp(2)", likelihood="gamma", iterations=2)
    with pytest.raises(ldb.Error, match="user=new"):
        ldb.extend(counts, pd.DataFrame({"user": ["new"], "item": ["i0"], "value": [-1.0]}))
