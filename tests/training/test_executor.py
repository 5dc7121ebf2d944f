"""Small pieces of work run side by side."""

import math
import threading
import time

import pytest

from latentdb.kernels import threads
from latentdb.solvers import Budget
from latentdb.training.executor import Executor


def run(function, items, small, seconds=math.inf):
    with threads.limit(2):
        budget = Budget(time.perf_counter() + seconds)
        return Executor().map(function, items, budget, None, small=small)


def test_small_items_run_at_once_on_a_thread_each_and_the_rest_on_all():
    both = threading.Barrier(2, timeout=60)

    def work(item, budget):
        if item < 2:
            both.wait()
        return item, threads.count()

    assert run(work, range(3), small=2) == [(0, 1), (1, 1), (2, 2)]


def test_they_leave_later_items_their_share_of_the_time():
    shares = run(lambda item, budget: budget.seconds, range(4), small=2, seconds=40_000)
    assert max(shares[:2]) <= 20_000


def test_an_error_waits_for_the_work_beside_it():
    failed, ended = threading.Event(), []

    def work(item, budget):
        if item == 0:
            failed.set()
            raise ValueError("first")
        failed.wait(60)
        time.sleep(0.05)
        ended.append(item)

    with pytest.raises(ValueError, match="first"):
        run(work, range(2), small=2)
    assert ended == [1]
