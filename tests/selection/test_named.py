"""A model that the user names gets the same search as the default ones."""

import shlex

import numpy as np
import pandas as pd
import pytest

import latentdb as ldb


def test_a_sum_on_noisy_ratings_is_no_worse_than_its_simpler_part():
    rng = np.random.default_rng(0)
    user, film = np.divmod(rng.choice(300 * 200, 6000, replace=False), 200)
    truth = 3 + rng.normal(0, 0.5, 300)[user] + rng.normal(0, 0.5, 200)[film]
    rows = pd.DataFrame({"user": user, "film": film, "rating": truth + rng.normal(size=6000)})

    def error(model):
        fitted = ldb.fit(rows[:4000], keys="user,film", model=model, max_seconds=600, threads=1)
        expected = fitted.predict(rows[4000:][["user", "film"]])["expected"]
        return np.sqrt(np.nanmean((expected - truth[4000:]) ** 2))

    assert error("cp+bias") <= 1.02 * error("bias")


def test_suns_takes_a_pair_that_never_occurs_for_false(clans):
    sparse = clans[(clans.relation != "0") | (clans.object > "p3")]
    model = ldb.fit(sparse, model="suns-s", rank=4, calibrate=False, threads=1)
    listed = model.predict(sparse)["score"]
    assert (model.predict([("p5", "0", "p1")])["score"] < listed.min()).all()


def test_a_ranking_criterion_tries_both_kinds_of_negatives(clans):
    options = {"iterations": 2, "penalty": 1, "max_seconds": 600, "threads": 1}
    tried = ldb.fit(clans, model="rescal", likelihood="bpr", **options).summary["tried"]
    assert len({trial["likelihood"] for trial in tried}) == 2


def test_the_printed_options_keep_a_constraint(clans):
    model = ldb.fit(clans, model="cp", rank=[2, 3], nonnegative=True, iterations=5, threads=1)
    assert "--nonnegative" in shlex.split(model.summary["repeat_with"])


@pytest.mark.parametrize("call", [ldb.fit, ldb.evaluate])
@pytest.mark.parametrize(("seconds", "reason"), [(0, "max_seconds"), (600, False)])
def test_work_that_the_clock_cut_short_says_so(clans, call, seconds, reason):
    folds = {"folds": 2} if call is ldb.evaluate else {}
    found = call(clans, model="rescal", rank=2, max_seconds=seconds, threads=1, **folds)
    assert getattr(found, "summary", found)["cut_short"] == reason


OPTIONS = """model likelihood rank penalty solver prior init starts seed iterations max_seconds
calibrate missing threads device checkpoint target nonnegative smooth features valid"""


@pytest.mark.parametrize("name", OPTIONS.split())
def test_an_option_of_the_wrong_type_gets_a_clear_error(clans, name):
    with pytest.raises(ldb.Error):
        ldb.fit(clans, **{name: [[1, None], object()]})
