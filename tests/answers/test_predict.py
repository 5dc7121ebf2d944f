"""What the answer columns hold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fitted.handmade import KEYS, KNOTS, domain, every_cell, fitted, listed, rows, table, triples
from latentdb.autodiff import Parameters
from latentdb.errors import Error
from latentdb.fitted.answerer import unlisted_probability
from latentdb.models import Batch
from latentdb.tables import Box


def ask(model, cells, **options):
    return model.predict(rows(model.database.tables[0], cells), **options)


def test_z_is_the_weighted_sum_of_members_whose_names_collide():
    model = fitted(triples(), ["cp(4)+bias", "cp(2)"], "softmax", weights=(0.5, -2.0))
    cells = every_cell(model)
    first, second = (
        member.scorers[0].scores(Parameters(member.values), Batch(cells, (12, 3, 12))).value
        for member in model.members
    )
    assert_allclose(model.scores(cells), 0.5 * first - 2 * second, atol=1e-5)


@pytest.mark.parametrize("cells", [[[0], [0], [12]], [[-1], [0], [0]], [[0], [0]], [[0.5]] * 3])
def test_raw_scores_refuse_cells_outside_the_table(cells):
    with pytest.raises(Error):
        fitted(triples()).scores(cells)


def test_rows_with_unknown_names_stay_in_place():
    model = fitted(triples())
    given = [("e1", "r0", "e2"), ("zed", "r0", "e2"), ("e3", "r1", "e4"), ("e3", "no", "zed")]
    frame = pd.DataFrame(given, columns=KEYS, index=[7, 3, 3, 1]).assign(note="mine")
    answers = model.predict(frame[["note", "object", "relation", "subject"]])
    added = ["probability", "known", "support", "note", "given_note"]
    assert list(answers) == KEYS + added
    assert listed(answers) == given and list(answers.index) == [7, 3, 3, 1]
    assert list(answers.note) == ["", "unseen subject", "", "unseen relation; unseen object"]
    assert list(answers.probability.isna()) == [False, True, False, True]
    assert_array_equal(answers.probability.iloc[::2], model.predict(given[::2]).probability)
    assert len(model.predict([])) == 0 and model.predict(given[1:2]).probability.isna().all()


def test_listed_blank_and_unlisted_facts():
    data = triples(blanks=4)
    model = fitted(data, missing=0.2)
    assert (ask(model, data.cells)[["probability", "known"]] == 1).all(axis=None)
    assert listed(model.predict()) == rows(data, data.blanks)
    assert_allclose(model.predict().probability, model.answerer().unseen(data.blanks))
    cells = every_cell(model)
    cells = cells[:, data.index.find(cells) < 0]
    cells = cells[:, ~model.answerer().listing.is_blank(cells)]
    q, answers = model.answerer().unseen(cells), ask(model, cells)
    assert answers.attrs == {"missing": 0.2, "missing_is": "assumed"}
    assert_allclose(answers.probability[q < 0.5], (0.25 * q / (1 - q))[q < 0.5], rtol=1e-4)
    assert (ask(model, cells, missing=0).probability == 0).all()
    with pytest.raises(Error, match="below 1"):
        ask(model, cells, missing=10)


def test_true_false_conflicting_and_masked_facts():
    keys = {"a": domain("a", 3), "b": domain("b", 2)}
    cells, weights = [[0, 1, 2, 2, 0], [0, 0, 0, 0, 1]], np.array([1.0, 1, 3, 1, 0])
    model = fitted(table(keys, cells, [1, 0, 1, 0, 1], unlisted="unknown", weights=weights))
    asked = np.array([[0, 1, 2, 0, 1], [0, 0, 0, 1, 1]], np.int32)
    answers = ask(model, asked)
    assert_allclose(answers.probability, [1, 0, 0.75, *model.answerer().unseen(asked)[3:]])
    assert answers.attrs == {}
    assert listed(model.predict(), ["a", "b"]) == [("a0", "b1")]


def test_calibration_continues_past_its_ends_and_keeps_tiny_probabilities():
    answerer = fitted(triples()).answerer()
    assert_allclose(answerer.log_odds(np.array([-3.0, *KNOTS[0], 1, 3])), [-9, -5, -3, 1, -1, 3])
    chances = unlisted_probability(np.linspace(-600, 6, 5000), 0.1, 6)
    assert chances[0] > 0 and chances[-1] < 1 and (np.diff(chances) > 0).all()


def test_cells_outside_the_types_are_false():
    box = Box((np.int32([0, 1]), np.int32([1])))
    model = fitted(table({"a": domain("a", 3), "b": domain("b", 2)}, [[0], [1]], types=(box,)))
    answers = model.predict([("a1", "b1"), ("a2", "b1")])
    assert answers.probability[0] > 0 == answers.probability[1]
    assert list(answers.note) == ["", "outside the types"]


def test_uncalibrated_facts_get_scores_and_no_queries():
    model = fitted(triples(), knots=None)
    answers = ask(model, every_cell(model))
    assert "probability" not in answers
    assert_allclose(answers.score, model.scores(every_cell(model)))
    with pytest.raises(Error, match="not calibrated"):
        model.query("SELECT object FROM r0")


@pytest.mark.parametrize(
    "likelihood",
    [
        "poisson",
        "poisson-log",
        "negative-binomial(r=2)",
        "zero-inflated-poisson",
        "zero-truncated-poisson",
        "binomial(trials=9)",
        "gaussian",
        "gaussian-log1p",
        "gamma",
    ],
)
def test_intervals_are_the_likelihoods_own_quantiles(likelihood):
    model = fitted(triples(30, kind="counts"), "cp(3)", likelihood, weights=(4.0,))
    cells, loss = every_cell(model), model.answerer().likelihood
    answers, z = ask(model, cells), model.scores(cells)
    assert_allclose(answers.expected, loss.mean(z))
    assert_array_equal(answers.lower, loss.distribution(z, 0.5).ppf(0.05))
    assert_array_equal(answers.upper, loss.distribution(z, 0.5).ppf(0.95))
    assert answers.known.sum() == model.database.tables[0].values.sum()


@pytest.mark.parametrize("likelihood", ["multinomial", "multinomial-log"])
def test_a_multinomial_is_scaled_by_relation(likelihood):
    data, scales = triples(kind="counts"), np.array([2.0, 0.5, 7.0])
    plain, scaled = (fitted(data, "cp(3)", likelihood, scales=s) for s in (None, scales))
    cells = every_cell(plain)
    assert_allclose(ask(scaled, cells).expected, ask(plain, cells).expected * scales[cells[1]])


def classes():
    keys = {"a": domain("a", 5), "b": domain("b", 4), "colour": domain("colour", 3)}
    cells, blanks = [[0, 1, 1, 1], [0, 2, 2, 2], [2, 0, 1, 1]], [[3, 4], [1, 1], [0, 0]]
    return table(keys, cells, kind="classes", unlisted="unknown", blanks=blanks, value="colour")


@pytest.mark.parametrize("likelihood", ["multinomial", "multinomial-log"])
def test_classes(likelihood):
    model = fitted(classes(), "cp(3)", likelihood, temperature=2.0)
    z = model.scores(every_cell(model)).reshape(5, 4, 3)
    shares = (z + 1e-7) ** 2 if likelihood == "multinomial" else np.exp(2 * z)
    shares /= shares.sum(axis=2, keepdims=True)
    shares[0, 0], shares[1, 2] = [0, 0, 1], [1 / 3, 2 / 3, 0]
    names = pd.DataFrame(rows(classes(), every_cell(model)), columns=["a", "b", "colour"])
    assert_allclose(model.predict(names).probability, shares.ravel(), atol=1e-6)
    best = model.predict(names[["a", "b"]][::3])
    assert list(best.colour) == [f"c{n}" for n in shares.argmax(axis=2).ravel()]
    assert_allclose(best.probability, shares.max(axis=2).ravel(), atol=1e-6)
    assert_allclose(model.predict().probability, shares[3:, 1].max(axis=1), atol=1e-6)
    shares[0, 0] = shares[1, 2] = 0
    assert_allclose(model.suggest(top=4).probability, np.sort(shares.ravel())[:-5:-1], atol=1e-6)
    world = model.sample()
    assert len(world) == 20 == len(set(listed(world, ["a", "b"]))) and world.colour[0] == "c2"


def test_features():
    data = triples(kind="measurements", unlisted="unknown")
    data = replace(data, columns={"age": np.arange(len(data), dtype=float)})
    model = fitted(data, "fm(2, features='age')", "gaussian")
    frame = pd.DataFrame([("e1", "r0", "e2")] * 3, columns=KEYS).assign(age=[1, np.nan, 2])
    answers = model.predict(frame)
    assert list(answers.note) == ["", "no age", ""] and answers.expected[0] != answers.expected[2]
    for call in (model.suggest, lambda: model.predict(frame[KEYS])):
        with pytest.raises(Error, match="each cell's age"):
            call()
    assert model.preview() is None


def test_answer_columns_give_way_to_keys():
    keys = {"Probability": domain("a", 3), "support": domain("b", 2)}
    model = fitted(table(keys, [[0], [1]]))
    assert list(model.suggest()) == ["Probability", "support", "probability_", "support_"]
    answers = model.predict([("a0", "b1")])
    assert answers.iloc[0].tolist() == ["a0", "b1", 1, 1, 1, ""]


@pytest.mark.parametrize("name", ["complex(4)", "rescal(3)+patterns", "mlp(3)"])
def test_every_route_gives_one_number(name):
    model = fitted(triples(blanks=5), name)
    suggested = model.suggest({"subject": "e1", "relation": "r2"}, include_known=True)
    assert_allclose(model.predict(suggested[KEYS]).probability, suggested.probability, rtol=1e-5)
    queried = model.query("SELECT object FROM r2 WHERE subject = 'e1'")
    chances = queried.set_index("object").probability[suggested.object]
    assert_allclose(chances, suggested.probability, rtol=1e-5)
    assert queried.attrs["missing"] == 0.1


def test_a_large_block_gives_the_numbers_of_predict(monkeypatch):
    data = triples(300, facts=3000, blanks=500)
    model = fitted(replace(data, weights=np.arange(len(data)) % 5 / 4))
    monkeypatch.setattr("latentdb.kernels.threads.WORTH_A_THREAD", 1)
    for key in ("subject", "object"):
        labels = ", ".join(f"'e{n}'" for n in range(40))
        queried = model.query(f"SELECT * FROM r1 WHERE {key} IN ({labels})")
        predicted = model.predict(queried.assign(relation="r1")[KEYS])
        assert len(queried) == 40 * 300 and (queried.probability == 1).any()
        assert_allclose(predicted.probability, queried.probability, rtol=1e-4)


def test_a_model_describes_itself_and_labels_stay_text():
    model = fitted(table({"<b>": domain("a", 3)}, [[0]]))
    model.summary["hidden"] = {"data": {"auprc": 0.9812, "calibration_error": 0.02}}
    assert "cp(4)" in str(model) and "AUPRC 0.981, calibration error 0.02" in repr(model)
    assert "<b>" not in model._repr_html_() and "&lt;b&gt;" in model._repr_html_()
