import numpy as np
import pandas as pd
import pytest

import latentdb as ldb

GRANDPARENT = "grandparent_of(X, Y) if parent_of(X, A) and parent_of(A, Y)"


@pytest.fixture(scope="module")
def family():
    """Person n is the parent of 2n and 2n + 1. A quarter of the grandparents are not listed."""
    rows = [(n // 2, "parent_of", n) for n in range(2, 128)]
    rows += [(n, "child_of", n // 2) for n in range(2, 44)]
    rows += [(n // 4, "grandparent_of", n) for n in range(4, 128) if n % 4]
    rows = [(f"p{s}", relation, f"p{o}") for s, relation, o in rows]
    return pd.DataFrame(rows, columns=["subject", "relation", "object"])


@pytest.fixture(scope="module")
def model(family):
    return ldb.fit(family, model="patterns+bias", calibrate=False, threads=1)


def test_support_and_confidence_are_counts_in_the_data(model):
    rules = model.rules(100).set_index("rule")
    assert rules.loc[GRANDPARENT, ["support", "confidence"]].tolist() == [93, 0.75]
    assert rules.loc["child_of(X, Y) if parent_of(Y, X)", "confidence"] == pytest.approx(42 / 126)
    assert rules.loc["parent_of(X, Y) if child_of(Y, X)", "confidence"] == 1
    assert (rules["weight"] * rules["support"]).is_monotonic_decreasing


def test_weights_are_the_models(model):
    weights = next(v for name, v in model.parameters.items() if "rules" in name)
    assert np.sort(model.rules(1000)["weight"]) == pytest.approx(np.sort(weights.ravel()))


def test_one_relation_and_names(model):
    names = pd.DataFrame({"id": ["parent_of", "p1"], "name": ["begat", "Eve"]})
    first = model.rules(1, relation="grandparent_of", names=names)
    assert first["rule"].tolist() == [GRANDPARENT.replace(" parent_of", " begat")]
    with pytest.raises(ldb.Error, match="Did you mean 'parent_of'"):
        model.rules(relation="parentof")


def test_a_model_without_rules_shows_those_of_its_data(family):
    rules = ldb.fit(family, model="bias", calibrate=False, threads=1).rules()
    assert GRANDPARENT in set(rules["rule"]) and not rules["weight"].any()


def test_no_graph_is_an_error():
    likes = pd.DataFrame({"user": list("aabbc"), "film": list("xyxzy")})
    with pytest.raises(ldb.Error, match="two keys"):
        ldb.fit(likes, model="bias", calibrate=False, threads=1).rules()
