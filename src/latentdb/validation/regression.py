"""Logistic regression, in the form that lets a case have several negatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from latentdb.kernels import threads
from latentdb.tables import Floats


@dataclass(frozen=True)
class ConditionalLogit:
    """Each case pays its weight times log(1 + Σ_rivals count·exp(θ·lead))."""

    leads: Floats
    """Shape (cases, negatives, features): a negative's features less those of the right answer."""
    counts: Floats
    """Shape (cases, negatives): how many negatives each stands for."""
    weights: Floats

    @classmethod
    def of_truths(cls, features: Floats, truth: Floats, weights: Floats) -> "ConditionalLogit":
        """The log loss of σ(θ·features). A truth between 0 and 1 is two cases."""
        yes, no = truth > 0, truth < 1
        leads = np.concatenate([-features[yes], features[no]])[:, None]
        weights = np.append((weights * truth)[yes], (weights * (1 - truth))[no])
        return cls(leads, np.ones(leads.shape[:2]), weights)

    def odds(self, theta: Floats) -> Floats:
        """Of each negative against the right answer."""
        z = self.leads.reshape(-1, len(theta)) @ theta.astype(self.leads.dtype)
        return self.counts * np.exp(np.minimum(z, 500), dtype=float).reshape(self.counts.shape)

    def loss(self, theta: Floats) -> float:
        return float(self.weights @ np.log1p(self.odds(theta).sum(axis=1)))

    def slopes(self, theta: Floats) -> Floats:
        """The gradient, and below it the Hessian."""
        odds, dtype = self.odds(theta), self.leads.dtype
        shares = odds / (1 + odds.sum(axis=1, keepdims=True))
        means = np.einsum("ck,ckf->cf", shares.astype(dtype), self.leads)
        # About their mean the leads' squares add up without cancelling.
        roots = np.sqrt(shares * self.weights[:, None]).astype(dtype)
        negatives = ((self.leads - means[:, None]) * roots[..., None]).reshape(-1, len(theta))
        own = means * np.sqrt(self.weights / (1 + odds.sum(axis=1))).astype(dtype)[:, None]
        return np.vstack(
            [self.weights.astype(dtype) @ means, negatives.T @ negatives + own.T @ own]
        )


def _bounded_step(gradient: Floats, hessian: Floats, room: Floats) -> Floats:
    """Newton's step, to be subtracted, within `room`. Each parameter that meets its bound is held
    there and the rest are solved anew, since a step that is merely clipped may lead uphill."""
    step, free = np.zeros_like(room), (room > 0) | (gradient < 0)
    while free.any():
        more = np.zeros_like(step)
        more[free] = np.linalg.lstsq(
            hessian[np.ix_(free, free)], (gradient - hessian @ step)[free]
        )[0]
        reach = np.divide(room - step, more, out=np.full(len(step), np.inf), where=more > 0)
        first = reach.argmin()
        if reach[first] >= 1:
            return step + more
        step += reach[first] * more
        step[first], free[first] = room[first], False
    return step


def regress(
    parts: Sequence[ConditionalLogit], ridge: Floats, floor: Floats, start: Floats | None = None
) -> Floats:
    """Minimize the parts' losses plus θᵀ·ridge·θ/2, subject to θ ≥ floor, by Newton's method."""

    def each(work: Callable[[ConditionalLogit], Any]) -> list[Any]:
        return threads.each(work, parts)

    def loss(theta: Floats) -> float:
        return float(sum(each(lambda part: part.loss(theta)))) + float(theta @ ridge @ theta) / 2

    theta = np.maximum(floor, 0 if start is None else start)
    current = loss(theta)
    for _ in range(60):
        slopes = np.sum(each(partial(ConditionalLogit.slopes, theta=theta)), axis=0, dtype=float)
        gradient, hessian = slopes[0] + ridge @ theta, slopes[1:] + ridge
        step = _bounded_step(gradient, hessian, theta - floor)
        trials = (np.maximum(theta - step / 2**n, floor) for n in range(20))
        better = next(((value, one) for one in trials if (value := loss(one)) < current), None)
        if better is None:
            break
        gain, (current, theta) = current - better[0], better
        if gain < 1e-5 * current:
            break
    return theta
