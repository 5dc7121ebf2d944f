"""Trees and linear models, stopped on later cases and then fitted again to all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from latentdb.columns.encoding import Encoding
from latentdb.columns.experts import Stages, best_stage
from latentdb.columns.network import descend, ridges
from latentdb.columns.predictor import Learner
from latentdb.features.votes import Mask
from latentdb.solvers import Budget
from latentdb.tables import Floats
from latentdb.trees import Examples, Growth, Loss, grow

Split = tuple[Mask, Mask]
"""Which cases are trained on, and which later ones are held out."""


def output(learner: Learner, x: Floats) -> Floats:
    """One number for each case. Of two logits, it is their difference."""
    z = learner(x)
    return z[:, -1] - z[:, 0] if z.shape[1] > 1 else z[:, 0]


def _loss(loss: Loss, y: Floats, z: Floats) -> float:
    if loss == "log_loss":
        return float(np.mean(np.logaddexp(0, z) - y * z))
    return float(np.mean((z - y) ** 2))


@dataclass(frozen=True)
class Lesson:
    kind: Literal["trees", "linear"]
    loss: Loss
    rows: int
    """How many distinct rows stand behind the cases."""
    seed: int
    budget: Budget

    def growth(self, cases: int) -> Growth:
        """The future differs from the past, so the trees are smaller than a column's."""
        copies = max(cases / self.rows, 1)
        rate = 0.07 if cases < 50_000 else 0.1 if cases < 200_000 else 0.15
        return Growth(
            rounds=int(25 / rate),
            rate=rate,
            leaves=int(np.clip(self.rows**0.5 / 8, 4, 48)),
            least_rows=int(np.clip(self.rows / 100, 3, 40) * copies),
            feature_share=0.3,
            patience=int(1 / rate) + 5,
        )

    def stages(self, training: Examples, held_out: Examples, last: int | None = None) -> Stages:
        (x, y), stop = training, self.budget.spent
        if self.kind == "trees":
            growth = self.growth(len(x))
            if last is not None:
                growth = replace(growth, rounds=max(last, 1), patience=last + 1)
            forest, losses = grow((x, y), held_out, self.loss, growth, self.seed, stop)
            return forest.after, losses
        encoding = Encoding.of(x)
        examples = encoding(x), y
        if self.loss == "log_loss":
            found = list(descend(encoding, examples, "log_loss", (2,), 240, self.seed, stop))
        else:
            found = list(ridges(encoding, x, examples, lambda z: np.ones(len(z))))
        losses = np.array([_loss(self.loss, held_out[1], output(n, held_out[0])) for n in found])
        return lambda stage: found[min(stage, len(found) - 1)], losses

    def learn(self, x: Floats, y: Floats, splits: Sequence[Split]) -> tuple[Learner, Floats]:
        """The learner of all cases, and the outputs for each split's held-out ones, in turn."""
        found = [self.stages((x[a], y[a]), (x[b], y[b])) for a, b in splits]
        stage = best_stage(found)
        tried = [at(stage) for at, _ in found]
        outputs = [output(own, x[later]) for own, (_, later) in zip(tried, splits, strict=True)]
        # Out of time, the learner of the latest split is better than an unfinished one.
        final, losses = (
            (None, ()) if self.budget.spent() else self.stages((x, y), (x[:9], y[:9]), stage)
        )
        whole = final and (len(losses) > stage or not self.budget.spent())
        return final(stage) if final and whole else tried[-1], np.concatenate(outputs)


def later_splits(times: Floats, starts: Sequence[float]) -> list[Split]:
    """Each holds out the cases from one of the rising `starts` until the next."""
    ends = [*starts[1:], np.inf]
    found = ((times < a, (times >= a) & (times < b)) for a, b in zip(starts, ends, strict=True))
    return [(earlier, later) for earlier, later in found if earlier.sum() > 1 and later.any()]
