"""Explanations name what decided an answer, and their weights add up."""

import re

import numpy as np

import latentdb as ldb
from latentdb.columns.reasons import TYPICAL, Reasons


def test_weights_add_up_to_the_step_from_a_typical_answer(model):
    answerer = model.answerer("sale.shipped")
    predictor, reasons = answerer.predictor, Reasons(answerer.predictor, answerer.target)
    inputs = predictor.inputs(answerer.target, np.arange(3, 100, 8))
    step = (
        predictor.answer(inputs).expected
        - predictor.answer(reasons._spread(TYPICAL)).expected.mean()
    )
    assert np.allclose(reasons.weights(inputs, None).sum(axis=1), step, atol=5)
    assert np.abs(step).mean() > 40


def explained(model, table):
    return model.predict(model.predict(table=table)[["sale_id"]][:12], table=table, explain=True)


def test_reasons_are_in_the_users_names(model, truth):
    found = explained(model, "sale.shipped")
    sold = truth["sale"]["sold"][found["sale_id"].astype(int)]
    named = [f"sold = {day} (" in text for day, text in zip(sold, found["because"], strict=True)]
    assert np.mean(named) > 0.9
    found = explained(model, "sale.till")
    for till, text in zip(found["till"], found["because"], strict=True):
        assert re.search(
            rf"till = {till} in \d+ of \d+ other rows? where .*Customer \d+.*\(\+0\.\d\d\)", text
        )


def test_a_column_at_its_baseline_says_so(model):
    asked = model.predict([["3"]], table="customer.spent", explain=True)
    assert asked["because"][0].startswith("nothing in this row")


def test_the_report_shows_each_columns_main_reasons(model, tmp_path):
    ldb.report(model, tmp_path / "shop.html", surprises=False)
    assert re.search(
        r"sale\.shipped</bdi></td><td><bdi>sold \(\d+%\)", (tmp_path / "shop.html").read_text()
    )
