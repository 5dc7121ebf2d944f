"""Two components that grow without bound while they cancel, and the penalty that stops them."""

from latentdb.components.measures import degeneracy
from latentdb.study.tensors import Fit, Tensor

PENALTY_STEP, MOST_STEPS = 3.0, 12
MENDED = -0.75
"""Clear of the congruence that counts as degenerate, so that a refit stays so too."""


def mended(tensor: Tensor, fit: Fit, penalty: float) -> tuple[Fit, float]:
    """The fit under the first of some rising penalties at which nothing cancels, and that."""
    for _ in range(MOST_STEPS):
        if degeneracy(fit.form[1]) > MENDED or not penalty or tensor.effort.spent:
            break
        penalty = float(f"{PENALTY_STEP * penalty:.2g}")
        (fit,) = tensor.fits(len(fit.form[0]), penalty, [fit.matrices])
    return fit, penalty
