"""A predictor in a model file is not trusted."""

from dataclasses import replace

import numpy as np
import pytest

import latentdb as ldb
from latentdb.columns.predictor import Expert
from latentdb.features.relational import ROW, Aggregate, Join, Parent, Value
from latentdb.features.votes import Linked, LowRank, Peers
from latentdb.trees import Forest


def forest(*node):
    nodes = np.array([node, [-1, 0, 0, 0]], np.int32)
    return (
        Expert(
            "trees", (Forest(np.zeros(1), np.zeros(1, np.int32), nodes, np.zeros(2, np.float32)),)
        ),
    )


def with_amount(model, path, **changes):
    plain = {
        "features": (Value("sale", "luck"),),
        "votes": (),
        "spread": (),
        "widening": None,
        "experts": forest(0, 1, 1, 1),
    }
    predictors = model.predictors | {
        "sale_amount": replace(model.predictors["sale_amount"], **plain | changes)
    }
    parts = model.database, model.members, model.calibrators, model.summary, model.history, 0.1
    type(model)(*parts, predictors).save(path)
    return path


def test_a_sound_predictor_opens(model, tmp_path):
    assert len(ldb.load(with_amount(model, tmp_path / "m.ldb")).predict(table="sale.amount")) == 60


@pytest.mark.parametrize(
    "changes",
    [
        {"experts": forest(1, 1, 1, 1)},
        {"experts": forest(0, 0, 1, 1)},
        {"experts": forest(0, 1, 1, 2)},
        {"spread": forest(3, 1, 1, 1)[0].models},
        {"experts": (Expert("look-up", vote=0),)},
        {"features": (Value("sale", "nothing"),)},
        {"features": (Value("customer", "spent"),)},
        {"features": (Parent("sale", 0, Value("sale", "luck")),)},
        {"features": (Aggregate(Join("sale", (ROW,), "sale", (0,)), "count"),)},
        {"experts": (), "votes": (Peers("sale", (Value("sale", "luck"),)),)},
        {"experts": (), "votes": (Linked("sale", "sale", (ROW, ROW), 10**9),)},
        {"errors": np.array([[1.0, 0.0], [0.1, 0.9]])},
        {"widening": np.ones(2)},
        {"experts": (), "votes": (LowRank("sale", ("till", "luck"), 2),)},
        {"experts": (), "votes": (LowRank("sale", ("till", "customer_id"), 10**9),)},
        {"unit": "1"},
        {"column": "luck"},
    ],
)
def test_an_unsound_predictor_is_refused(model, tmp_path, changes):
    with pytest.raises(ldb.Error, match="is damaged"):
        ldb.load(with_amount(model, tmp_path / "m.ldb", **changes))
