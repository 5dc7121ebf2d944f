"""Features and votes against pandas, and what is never offered."""

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb
from latentdb.columns import Target
from latentdb.columns.inputs import FOLDS, folds_of, tallies
from latentdb.columns.screening import choose_features
from latentdb.features.relational import ROW, Aggregate, Join, Parent, Siblings, Value, everywhere
from latentdb.features.view import View
from latentdb.features.votes import Adjacent, Peers

SALES = Join("customer", (ROW,), "sale", (0,))
AMOUNT, BUYER = Value("sale", "amount"), Peers("sale", (Value("sale", "customer_id", "group"),))


@pytest.fixture(scope="module")
def view(model):
    return model.view


@pytest.fixture(scope="module")
def sales(view):
    return view.records["sale"].rows.to_pandas()


@pytest.mark.parametrize("statistic", ["mean", "sum", "min", "max", "spread"])
def test_aggregates_of_children(view, sales, statistic):
    groups = sales.groupby("customer_id")["amount"]
    expected = groups.std(ddof=0) if statistic == "spread" else groups.agg(statistic)
    assert np.allclose(everywhere(Aggregate(SALES, statistic, AMOUNT), view), expected)


def test_parents_and_siblings_without_the_row_itself(view, sales, truth):
    spent = everywhere(Parent("sale", 0, Value("customer", "spent")), view)
    assert np.allclose(spent, truth["customer"]["spent"][sales["customer_id"]])
    groups, own = sales.groupby("customer_id")["amount"], sales["amount"]
    others = (groups.transform("sum") - own.fillna(0)) / (groups.transform("count") - own.notna())
    for statistic, expected in (("mean", others), ("rank", groups.rank(method="min") - 1)):
        found = everywhere(Siblings("sale", "customer_id", statistic, AMOUNT), view)
        assert np.allclose(found, expected, equal_nan=True)


def test_votes_leave_out_the_rows_own_fold(view, sales):
    amounts, known = sales["amount"].fillna(0).to_numpy(), sales["amount"].notna().to_numpy()
    folds, rows = folds_of(known), np.random.default_rng(0).permutation(len(sales))

    def ballots(voters):
        return np.stack([voters, voters * amounts], axis=1)

    (found,) = tallies([BUYER], view, ballots, folds, rows)
    buyers = sales["customer_id"].to_numpy()
    heard = (buyers[rows, None] == buyers) & (folds[rows, None] != folds) & known
    assert np.allclose(found, heard @ ballots(known))
    assert set(folds[known]) == set(range(FOLDS))


def test_the_adjacent_row_is_the_nearest_known_one_before(view, sales):
    known, rows = sales["amount"].notna().to_numpy(), np.arange(len(sales))
    found, _ = Adjacent(BUYER, Value("sale", "sold"), False).nearest(view, known, rows)
    ties = np.random.default_rng(0).random(len(rows))
    ordered = sales.assign(row=np.where(known, rows, np.nan), tie=ties).sort_values(["sold", "tie"])
    before = ordered.groupby("customer_id")["row"].transform(lambda own: own.ffill().shift())
    assert found.tolist() == before.sort_index().fillna(-1).tolist()


def test_no_feature_reads_the_target(view):
    for table, column in (("sale", "amount"), ("sale", "customer_id"), ("customer", "spent")):
        target = Target(view, table, column)
        chosen = choose_features(target, target.known)
        assert chosen and not any((table, column) in one.reads(view) for one in chosen)
    assert Aggregate(SALES, "mean", AMOUNT) in chosen


def test_a_table_of_noise_adds_hardly_a_feature(write_database, tmp_path):
    rng = np.random.default_rng(0)
    things = pd.DataFrame({"id": range(300), "x": rng.normal(size=300), "y": rng.normal(size=300)})
    noise = pd.DataFrame(rng.normal(size=(900, 6)), columns=list("abcdef"))
    schema = """CREATE TABLE thing (id INTEGER PRIMARY KEY, x REAL, y REAL);
        CREATE TABLE noise (id INTEGER PRIMARY KEY, thing INT REFERENCES thing, a, b, c, d, e, f)"""
    tables = {"thing": things, "noise": noise.assign(thing=rng.integers(0, 300, 900))}
    target = Target(
        View(ldb.read(write_database(tmp_path / "n.sqlite", tables, schema))), "thing", "y"
    )
    assert len(choose_features(target, target.known)) <= 2


def test_labels_spread_over_links_and_through_shared_words(write_database, tmp_path):
    rng, topics = np.random.default_rng(0), np.arange(300) % 3
    alike = topics[:, None] == topics
    cites = np.argwhere(np.triu(rng.random(alike.shape) < np.where(alike, 0.03, 0.002), 1))
    words = np.argwhere(rng.random((300, 60)) < np.where(alike[:, :60], 0.12, 0.04))
    tables = {
        "paper": pd.DataFrame(
            {"id": range(300), "topic": [f"t{n % 3}" if n < 45 else None for n in range(300)]}
        ),
        "cites": pd.DataFrame(cites, columns=["a", "b"]),
        "uses": pd.DataFrame({"paper": words[:, 0], "word": [f"w{n}" for n in words[:, 1]]}),
    }
    schema = """CREATE TABLE paper (id INTEGER PRIMARY KEY, topic TEXT);
        CREATE TABLE cites (a INT REFERENCES paper, b INT REFERENCES paper, PRIMARY KEY (a, b));
        CREATE TABLE uses (paper INT REFERENCES paper, word TEXT, PRIMARY KEY (paper, word))"""
    model = ldb.fit(
        write_database(tmp_path / "p.sqlite", tables, schema),
        target="topic",
        threads=1,
        max_seconds=600,
    )
    found = model.predict(table="topic")
    assert np.mean(found["topic"] == [f"t{int(n) % 3}" for n in found["id"]]) > 0.8
    found = model.predict(found[["id"]][:20], table="topic", explain=True)
    assert found["because"].str.contains("through cites").mean() > 0.8
