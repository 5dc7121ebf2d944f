"""How much fits of one recipe agree, from 0 to 1."""

from dataclasses import replace

import numpy as np

from latentdb.autodiff import Parameters
from latentdb.components.measures import match
from latentdb.fitted.factors import normalized
from latentdb.fitted.member import Member
from latentdb.models.cp import CPScorer
from latentdb.selection.constants import SMALL
from latentdb.solvers import Budget
from latentdb.study.ranks import Study
from latentdb.study.subject import Subject, is_unique
from latentdb.study.tensors import Effort
from latentdb.training.job import Job
from latentdb.training.trainer import train


def stability(member: Member, job: Job, budget: Budget) -> float | None:
    """The study's figure, from ten starts, for a small tensor's CP; else that of one more fit."""
    settings = replace(job.settings, seed=job.settings.seed + job.settings.starts, init=None)
    if not (is_unique(job.database, job.recipe) and job.database.tables[0].size <= SMALL):
        return _agreement(member, train(replace(job, settings=settings), budget).member)
    subject = Subject(member, job.database, Effort(budget, settings=settings))
    study, rank = Study(subject.tensor, mends=False), len(subject.fit.form[0])
    return study.stability(subject.fit, study.starts(rank, job.recipe.penalty[0]))


def _agreement(first: Member, second: Member) -> float | None:
    """For CP, the mean congruence of matched components; else the overlap of their spaces."""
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
    return float(match(*(normalized(own)[1] for own in zip(*pairs, strict=True)))[1].mean())
