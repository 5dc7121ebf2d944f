"""Gradient boosting by scikit-learn, whose wheels bring their own OpenMP on every system."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from latentdb.tables import Floats
from latentdb.trees.forest import LEAF, Forest

Loss = Literal["squared_error", "poisson", "gamma", "log_loss"]
Examples = tuple[Floats, Any]
"""Features of shape (rows, features), with NaN for blanks, and the rows' targets."""


@dataclass(frozen=True)
class Growth:
    rounds: int = 300
    rate: float = 0.1
    leaves: int = 31
    least_rows: int = 20
    """In a leaf."""
    feature_share: float = 1.0
    """Of the features, that each split chooses among."""
    patience: int = 10
    """Rounds without a gain on the held-out rows, before growth stops."""


@cache
def _openmp() -> Any:
    import sklearn.ensemble  # noqa: F401  It loads the OpenMP that is to be limited.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


def grow(
    training: Examples,
    held_out: Examples,
    loss: Loss,
    growth: Growth,
    seed: int = 0,
    stop: Callable[[], Any] = bool,
) -> tuple[Forest, Floats]:
    """The trees, and the held-out loss after each number of rounds from 0. It uses one thread.

    Under `log_loss` the targets are 0, 1, 2 ..., all of which occur in training, and the outputs
    are their logits; two classes have one, the log-odds. Under `poisson` and `gamma` it is the log
    of the mean.
    """
    from sklearn import ensemble

    base: Any = (
        ensemble.HistGradientBoostingClassifier
        if loss == "log_loss"
        else ensemble.HistGradientBoostingRegressor
    )

    class Booster(base):
        def _should_stop(self, scores: Any) -> bool:
            return bool(stop()) or super()._should_stop(scores)

    booster = Booster(
        loss=loss,
        max_iter=growth.rounds,
        learning_rate=growth.rate,
        max_leaf_nodes=growth.leaves,
        min_samples_leaf=growth.least_rows,
        max_features=growth.feature_share,
        n_iter_no_change=growth.patience,
        l2_regularization=1.0,
        tol=1e-5,
        early_stopping=True,
        categorical_features=None,
        random_state=seed,
    )
    x, y = training
    # A feature that is always blank has no bins.
    x = np.where(np.isnan(x).all(axis=0), 0, x)
    with _openmp().limit(limits=1):
        booster.fit(x, y, X_val=held_out[0], y_val=held_out[1])
    return _forest(booster), -booster.validation_score_


def _forest(booster: Any) -> Forest:
    """scikit-learn has no public form of these trees. A test holds ours to its predictions."""
    trees = [tree.nodes for each in booster._predictors for tree in each]
    sizes = np.array([len(tree) for tree in trees])
    roots, own = sizes.cumsum() - sizes, np.concatenate(trees)
    left, right = (own[side] + np.repeat(roots, sizes) for side in ("left", "right"))
    leaf = own["is_leaf"] > 0
    blank = np.where(own["missing_go_to_left"], left, right)
    nodes = np.stack([np.where(leaf, LEAF, own["feature_idx"]), left, right, blank], axis=1)
    # Rounded down, a threshold parts float32 features just as it did.
    exact = np.minimum(own["num_threshold"], np.finfo(np.float32).max)
    near = exact.astype(np.float32)
    thresholds = np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near)
    return Forest(
        booster._baseline_prediction.ravel().astype(np.float64),
        roots.astype(np.int32),
        nodes.astype(np.int32),
        np.where(leaf, own["value"], thresholds).astype(np.float32),
    )
