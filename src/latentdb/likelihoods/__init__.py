"""Losses and priors."""

from collections.abc import Callable
from typing import Any

from latentdb import naming
from latentdb.errors import Error
from latentdb.likelihoods import counts, facts, measurements
from latentdb.likelihoods.base import XI, Likelihood, OwnLoss, sigmoid
from latentdb.likelihoods.counts import NegativeBinomial, ZeroInflatedPoisson
from latentdb.likelihoods.facts import Binomial
from latentdb.likelihoods.measurements import BetaDivergence, GammaLog, Gaussian, Huber
from latentdb.likelihoods.priors import BetaPrior, DirichletPrior, GammaPrior, GaussianPrior, Prior
from latentdb.likelihoods.ranking import BPR, Margin, Pairwise, Ranking, Softmax

LIKELIHOODS: dict[str, type[Likelihood]] = {
    likelihood.name: likelihood
    for likelihood in (
        Gaussian,
        counts.GaussianLog1p,
        facts.BernoulliLogit,
        facts.BernoulliOdds,
        facts.BernoulliMean,
        facts.BernoulliPoisson,
        Binomial,
        counts.Poisson,
        counts.PoissonLog,
        counts.Multinomial,
        counts.MultinomialLog,
        NegativeBinomial,
        counts.ZeroTruncatedPoisson,
        ZeroInflatedPoisson,
        measurements.Gamma,
        GammaLog,
        measurements.Rayleigh,
        Huber,
        BetaDivergence,
        Margin,
        BPR,
        Softmax,
    )
}
PRIORS: dict[str, type[Prior]] = {
    prior.name: prior for prior in (BetaPrior, GammaPrior, DirichletPrior, GaussianPrior)
}


def parse_likelihood(given: str | Likelihood | Callable[[Any, Any], Any]) -> Likelihood:
    """From a name, which may be `str(likelihood)`, or from a user's own loss."""
    if isinstance(given, str):
        return naming.parse(given, LIKELIHOODS, "likelihood")
    if isinstance(given, type) and issubclass(given, Likelihood):
        return given()
    if isinstance(given, Likelihood):
        return given
    if callable(given):
        return OwnLoss(given)
    raise Error(f"A likelihood is a name, a Likelihood or a function f(x, m), not {given!r}.")


def parse_prior(given: str | Prior) -> Prior:
    if not isinstance(given, str | Prior):
        raise Error(f"A prior is a name, such as beta(2, 5), or a Prior, not {given!r}.")
    return naming.parse(given, PRIORS, "prior") if isinstance(given, str) else given


__all__ = [
    "BPR",
    "LIKELIHOODS",
    "XI",
    "BetaDivergence",
    "BetaPrior",
    "Binomial",
    "DirichletPrior",
    "GammaLog",
    "GammaPrior",
    "Gaussian",
    "GaussianPrior",
    "Huber",
    "Likelihood",
    "Margin",
    "NegativeBinomial",
    "OwnLoss",
    "Pairwise",
    "Prior",
    "Ranking",
    "Softmax",
    "ZeroInflatedPoisson",
    "parse_likelihood",
    "parse_prior",
    "sigmoid",
]
