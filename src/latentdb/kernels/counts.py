"""Quantiles of counts, which SciPy finds a hundred times more slowly."""

import math
from typing import Any

from latentdb.kernels.compiling import kernel


@kernel
def negative_binomial_quantiles(levels: Any, means: Any, dispersions: Any, out: Any) -> None:
    """With the chance of each count k spread evenly from k − ½ to k + ½. The work is about k."""
    for n in range(len(out)):
        mean, dispersion, left = means[n], dispersions[n], levels[n]
        chance = math.exp(-math.log1p(dispersion * mean) / dispersion)
        ratio, count = mean / (1 + dispersion * mean), 0
        while chance < left and (count < mean or chance > 1e-17):
            left -= chance
            chance *= ratio * (1 + dispersion * count) / (count + 1)
            count += 1
        out[n] = count - 0.5 + min(left / (chance + 1e-300), 1.0)
