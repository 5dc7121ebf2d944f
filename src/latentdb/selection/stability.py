"""How much two fits of one recipe agree, from 0 to 1."""

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.fitted.member import Member
from latentdb.models.cp import CPScorer


def stability(first: Member, second: Member) -> float | None:
    """For CP, the mean congruence of matched components; else the overlap of their spaces."""
    from scipy.optimize import linear_sum_assignment

    scorer, pairs = first.scorers[0].parts[0], []
    for key in range(len(scorer.table.keys)):
        vectors = [scorer.vectors(Parameters(member.values), key) for member in (first, second)]
        if all(vectors):
            pairs.append([node.value.astype(float) for node in vectors if node])
    if not pairs:
        return None
    if not isinstance(scorer, CPScorer):
        bases = [[np.linalg.qr(matrix)[0] for matrix in pair] for pair in pairs]
        return float(np.mean([np.sum((a.T @ b) ** 2) / a.shape[1] for a, b in bases]))
    units = [[m / np.maximum(np.linalg.norm(m, axis=0), 1e-300) for m in pair] for pair in pairs]
    congruence = np.abs(np.prod([a.T @ b for a, b in units], axis=0))
    return float(congruence[linear_sum_assignment(congruence, maximize=True)].mean())
