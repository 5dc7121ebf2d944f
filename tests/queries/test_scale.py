"""Extreme probabilities, large tables, pruning and limits."""

from dataclasses import replace

import numpy as np
import pytest

from latentdb.errors import Error
from latentdb.queries.plans import beam, inference
from latentdb.tables import Box
from queries.dense import Dense, asking, chances, domain, people, query, triples

ROUNDING = 1e-15
STEPS = "FROM r a JOIN r b ON a.object = b.subject"
FROM_CONSTANT = f"SELECT b.object {STEPS} WHERE a.subject = 'p0'"


def skewed(count, power=12):
    return np.random.default_rng(0).random((count, count)) ** power


def huge(count):
    """A relation whose rows are all alike, so that it takes no memory."""
    entities = people(count)
    row = 0.9 / np.arange(1, count + 1) ** 2
    return Dense("r", {"subject": entities, "object": entities}, np.broadcast_to(row, (count,) * 2))


def test_tiny_probabilities_keep_their_precision():
    sources = [Dense("t", {"who": people(5)}, np.full(5, 1e-6))]
    tables = ", ".join(f"t t{n}" for n in range(5))
    fixed = " AND ".join(f"t{n}.who = 'p{n}'" for n in range(5))
    chain = " AND ".join(f"t{n}.who < t{n + 1}.who" for n in range(4))
    for sql, expected in {
        f"SELECT 1 FROM {tables} WHERE {fixed}": 1e-30,
        f"SELECT 1 FROM {tables} WHERE {chain}": 1e-30,
        "SELECT 1 FROM t": 5e-6 - 1e-11 + 1e-17,
    }.items():
        assert query(sql, sources)["probability"].item() == pytest.approx(expected, 1e-12, 0)


def test_two_steps_are_exact():
    r = skewed(104, 60)
    frame = query(f"SELECT a.subject, b.object {STEPS}", [triples(people(104), r=r)])
    others = np.arange(2, 104)
    direct = r[0, 1] * (1 - (1 - r[0, 0]) * (1 - r[1, 1]))
    expected = 1 - (1 - direct) * np.prod(1 - r[0, others] * r[others, 1])
    assert chances(frame)["p0", "p1"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("more", ["", "UNION SELECT object FROM s WHERE subject = 'p1'"])
def test_the_error_bound_holds(more, monkeypatch):
    sql = f"{FROM_CONSTANT} {more}"
    sources = [triples(people(60), r=skewed(60, 30), s=skewed(60, 900))]
    exact = chances(query(sql, sources))
    monkeypatch.setattr(inference, "QUICK_CELLS", 1200)
    monkeypatch.setattr(beam, "STEP_CELLS", 1200)
    frame = query(sql, sources)
    misses = np.array([abs(exact[row] - chance) for row, chance in chances(frame).items()])
    assert len(frame) == 60 and misses.max() > 1e-12
    assert (misses <= frame["error_bound"] + ROUNDING).all()
    assert frame["error_bound"].median() < 0.01


@pytest.mark.parametrize(
    "more",
    [
        "",
        "AND b.object IN (SELECT object FROM t WHERE subject = 'p1')",
        "AND b.object NOT IN (SELECT object FROM t WHERE subject = 'p1')",
    ],
)
def test_the_first_answers_are_close_though_listed_rows_are_dropped(more, monkeypatch):
    rng = np.random.default_rng(0)
    r, s, t = rng.random((3, 200, 200)) ** 4 * np.array([0.01, 0.02, 0.5])[:, None, None]
    r[0, :30], s[:, 50:] = 1, s[:, 50:] * 1e-4
    s[:, :50] *= 0.7 ** np.arange(50)
    sql = f"SELECT b.object FROM r a JOIN s b ON a.object = b.subject WHERE a.subject = 'p0' {more}"
    sources = [triples(people(200), r=r, s=s, t=t)]
    exact = chances(query(sql, sources))
    monkeypatch.setattr(inference, "QUICK_CELLS", 400)
    monkeypatch.setattr(beam, "STEP_CELLS", 400)
    frame = query(sql, sources)
    misses = np.array([abs(exact[row] - chance) for row, chance in chances(frame).items()])
    assert misses.max() > 1e-6 and (misses <= frame["error_bound"] + ROUNDING).all()
    assert (frame["error_bound"] <= 0.1 * frame["probability"])[:8].all()


def test_a_beam_follows_every_listed_fact(monkeypatch):
    r = np.full((60, 60), 0.001)
    r[0, 1:30] = r[np.arange(1, 30), np.arange(31, 60)] = 1
    monkeypatch.setattr(inference, "QUICK_CELLS", 100)
    monkeypatch.setattr(beam, "STEP_CELLS", 100)
    frame = query(f"{FROM_CONSTANT} AND probability = 1", [triples(people(60), r=r)])
    assert set(frame["object"]) == {f"p{n}" for n in range(31, 60)}


def test_only_listed_facts_make_a_row_certain():
    r = np.random.default_rng(0).uniform(0.9, 0.99, (40, 40))
    r[0, :20] = r[1, 20:30] = 1
    frame = query(f"{FROM_CONSTANT} AND probability < 1", [triples(people(40), r=r)])
    assert set(frame["object"]) == {f"p{n}" for n in range(30, 40)}


@pytest.mark.parametrize(
    "sql",
    [
        FROM_CONSTANT,
        f"SELECT a.object, b.object {STEPS} WHERE a.subject = 'p0' AND a.object <> b.object",
        f"SELECT c.object {STEPS} JOIN r c ON c.subject = b.object WHERE a.subject IN ('p0', 'p9')",
        f"SELECT object FROM r WHERE subject = 'p1' AND object NOT IN ({FROM_CONSTANT})",
    ],
)
def test_paths_from_a_constant_read_few_cells(sql):
    source = huge(14_541)
    frame = query(f"{sql} LIMIT 5", [source])
    assert len(frame) == 5 and frame["error_bound"].max() > 0
    assert source.cells_read < 1_200_000


def test_any_query_of_a_path_draws_only_the_cells_that_a_world_reaches():
    source = huge(50_000)
    count = query(f"SELECT COUNT(*) {STEPS} WHERE a.subject = 'p7'", [source]).iloc[0]
    fan = source.array[0].sum()
    assert abs(count["count"] - fan**2) < 3 * count["count_standard_error"] < 0.6
    assert source.cells_read < 2_000_000


def test_constants_are_pushed_down():
    source = huge(50_000)
    frame = query("SELECT object FROM r WHERE subject = 'p7' LIMIT 2", [source])
    assert chances(frame) == {("p0",): 0.9, ("p1",): 0.225}
    assert source.cells_read <= 3 * 50_000


@pytest.mark.parametrize("sql", ["SELECT * FROM r", "SELECT 1 FROM r", f"SELECT a.object {STEPS}"])
def test_too_large_a_query_is_refused_before_the_work(sql):
    source = huge(50_000)
    with pytest.raises(Error, match="Narrow it with WHERE"):
        query(sql, [source])
    assert source.cells_read < 1_000_000


def test_types_limit_the_cells_that_are_read():
    r, s = np.zeros((2, 300, 300))
    r[:2, :3], s[:, 5:] = 0.5, 0.5
    source = triples(people(300), r=r, s=s)
    spans = [(range(2), [0], range(3)), (range(300), [1], range(5, 300))]
    boxes = tuple(Box(tuple(np.array(labels, np.int32) for labels in box)) for box in spans)
    source.table = replace(source.table, types=boxes)
    assert len(query("SELECT * FROM r", [source])) == 6
    assert source.cells_read < 100
    assert len(query("SELECT * FROM triples", [source])) == 6 + 300 * 295


def test_a_chain_of_certain_classes_stays_sparse_and_exact():
    rng = np.random.default_rng(0)
    tracks, albums, artists = (
        domain(n, map(str, range(k))) for n, k in zip("tab", (3000, 300, 200), strict=True)
    )
    album, artist = rng.integers(300, size=3000), rng.integers(200, size=300)
    liked = rng.random(3000) / 10
    sources = [
        Dense("liked", {"track": tracks}, liked),
        Dense("track", {"track": tracks, "album": albums}, np.eye(300)[album], "classes"),
        Dense("album", {"album": albums, "artist": artists}, np.eye(200)[artist], "classes"),
    ]
    joins = "FROM liked JOIN track USING (track) JOIN album USING (album)"
    assert len(query(f"SELECT * {joins}", sources)) == 3000
    expected = {(a,): 1 - np.prod(1 - liked[artist[album] == a]) for a in set(artist[album])}
    assert chances(query(f"SELECT DISTINCT artist {joins}", sources)) == pytest.approx(
        expected, abs=1e-12
    )


def test_a_hard_query_is_sampled_and_repeats_with_its_seed():
    sources = [triples(people(25), r=skewed(25) / 3)]
    sql = f"SELECT a.subject {STEPS} JOIN r c ON b.object = c.subject AND c.object = a.subject"
    first, again, other = (asking(sources)(sql, seed) for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)
    assert first["standard_error"].between(1e-6, 0.02).all()
