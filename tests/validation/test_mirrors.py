"""Facts that are listed in both directions go missing together."""

import numpy as np
import pandas as pd
import pytest

import latentdb
from latentdb.validation.splits import hide


def edges(count=120):
    """Pairs of points that lie close together, each once."""
    points = np.random.default_rng(0).random((count, 2))
    near = np.linalg.norm(points[:, None] - points, axis=2) < 0.17
    pairs = pd.DataFrame(np.argwhere(np.triu(near, 1)), columns=["subject", "object"])
    return "p" + pairs.astype(str)


def flipped(frame):
    return frame.rename(columns={"subject": "object", "object": "subject"})


def test_the_missing_edges_of_an_undirected_graph_get_their_probability():
    whole = edges()
    gone = np.random.default_rng(1).random(len(whole)) < 0.1
    model = latentdb.fit(pd.concat([whole[~gone], flipped(whole[~gone])]), max_seconds=600)
    assert model.predict(whole[gone]).probability.mean() > 0.25
    total = model.suggest(top=20_000).probability.sum()
    assert total == pytest.approx(2 * gone.sum(), rel=0.3)


@pytest.mark.parametrize("by_relation", [True, False])
def test_inverse_relations_are_hidden_together_and_others_are_not(by_relation):
    pairs = edges()
    parts = {
        "above": pairs,
        "below": flipped(pairs),
        "sees": pairs[50:],
        "seen": flipped(pairs)[::2],
    }
    frame = pd.concat(part.assign(relation=name) for name, part in parts.items())
    database = latentdb.read(frame[["subject", "relation", "object"]])
    listed = hide(database, 0, 5, 0, by_relation=by_relation).held_out[0].listed

    def hidden(name):
        own = listed.cells[:, listed.domains[1].labels[listed.cells[1]] == name]
        return {frozenset(pair) for pair in own[::2].T.tolist()}

    def overlap(a, b):
        return len(hidden(a) & hidden(b)) / len(hidden(b))

    assert (overlap("above", "below") > 0.9) == by_relation
    assert overlap("sees", "seen") < 0.5
