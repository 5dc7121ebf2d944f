"""The share μ of true facts that are unlisted, from the top of the held-out ranking.

If facts go missing at random, a held-out cell that is true with chance p is listed with chance
(1 − μ)·p. So μ is at most 1 less the precision at the top, and equals it where the model is sure.
"""

import numpy as np

from latentdb.tables import Floats
from latentdb.validation.samples import ValidationSample

ASSUMED = 0.1
FEWEST_FACTS, ERRORS = 30, 2
"""A top of so many facts bounds the share, by its precision less so many standard errors."""
RECALLS = 0.25, 0.6, 0.7, 0.9
"""Where the ranking is read. The estimate is read at the second, late on the plateau: a shorter top
is too precise, as the second stage was fitted to these very cells."""
FALL, LOWEST_PLATEAU, REST = (0.03, 0.5), 0.4, 0.1
"""A model is sure of its facts if from the first recall to the third the precision p falls by no
more than 0.03 + 0.5·p·(1 − p), the last being for its noise; if it is no lower than 0.4, since a
mere taste has a plateau too; and if past the last recall it falls below a tenth of that, since a
random graph is flat all the way."""


def missing_share(cases: ValidationSample, answers: Floats) -> tuple[float, bool]:
    """The share, and whether the data show it. Otherwise it is assumed, within their bound."""
    order = np.argsort(-answers, kind="stable")
    true, weights = cases.values[order] > 0, cases.weights[order]
    facts, cells = (weights * true).cumsum(), weights.cumsum()
    if true.sum() < FEWEST_FACTS or true.all():
        return ASSUMED, False
    # Half a zero that the sample did not meet keeps the share above 0.
    unmet = np.median(weights[~true][:FEWEST_FACTS]) / 2
    zeros, recall = cells - facts + unmet, facts / facts[-1]
    precision = facts / (facts + zeros)
    early, middle, late, rest = recall.searchsorted(RECALLS)
    level, beyond = precision[middle], (facts[-1] - facts[rest]) / (cells[-1] - cells[rest] + 1e-9)
    flat = precision[early] - precision[late] <= FALL[0] + FALL[1] * level * (1 - level)
    if flat and level >= LOWEST_PLATEAU and beyond <= REST * level:
        return float(f"{1 - level:.3g}"), True
    variance = (1 - recall) / true.cumsum().clip(1)
    variance += ((weights**2 * ~true).cumsum() + 4 * unmet**2) / zeros**2
    least = precision - ERRORS * precision * (1 - precision) * np.sqrt(variance.clip(0))
    return float(f"{min(ASSUMED, 1 - least[true.cumsum() >= FEWEST_FACTS].max()):.3g}"), False
