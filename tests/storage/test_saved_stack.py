"""The default fit saves several members and their offsets, which later releases must open."""

from pathlib import Path

from numpy.testing import assert_allclose

import latentdb as ldb


def test_a_stack_of_format_1_gives_the_answers_that_it_was_saved_with():
    model = ldb.load(Path(__file__).parent / "stacks" / "1.ldb")
    assert len(model.members) == 3
    cells = [("e1", "r1", "e8"), ("e12", "r0", "e6"), ("e0", "r2", "e1")]
    assert_allclose(model.predict(cells).probability, [0.8582, 0.37213, 0.00019133], rtol=1e-3)
