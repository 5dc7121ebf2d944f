"""Turn tables into a probabilistic database.

model = latentdb.fit("family.tsv")
model.suggest(where={"subject": "ann"}, top=2)
"""

# Each name is imported on first use, so that `latentdb --help` loads no numerical library.
from importlib import import_module
from typing import TYPE_CHECKING, Any

_EXPORTS = {
    "errors": "Error",
    "tables": "Database",
    "readers": "read",
    "api.fitting": "fit",
    "api.extending": "extend",
    "api.evaluating": "evaluate",
    "api.model": "load FittedModel",
    "reporting": "report plot_components plot_ranks",
    "models": "CP RESCAL Tucker Complex FM NTN MLP SUNS Bias Patterns Linked Roles EASE Filter",
    "solvers": "ALS Multiplicative LBFGS SGD",
    "likelihoods": "Likelihood Gaussian Binomial NegativeBinomial Huber BetaDivergence"
    " ZeroInflatedPoisson Margin BPR Softmax Prior",
}
_HOMES = {name: package for package, names in _EXPORTS.items() for name in names.split()}

__all__ = [
    "ALS",
    "BPR",
    "CP",
    "EASE",
    "FM",
    "LBFGS",
    "MLP",
    "NTN",
    "RESCAL",
    "SGD",
    "SUNS",
    "BetaDivergence",
    "Bias",
    "Binomial",
    "Complex",
    "Database",
    "Error",
    "Filter",
    "FittedModel",
    "Gaussian",
    "Huber",
    "Likelihood",
    "Linked",
    "Margin",
    "Multiplicative",
    "NegativeBinomial",
    "Patterns",
    "Prior",
    "Roles",
    "Softmax",
    "Tucker",
    "ZeroInflatedPoisson",
    "evaluate",
    "extend",
    "fit",
    "load",
    "plot_components",
    "plot_ranks",
    "read",
    "report",
]

if TYPE_CHECKING:
    from latentdb.api.evaluating import evaluate
    from latentdb.api.extending import extend
    from latentdb.api.fitting import fit
    from latentdb.api.model import FittedModel, load
    from latentdb.errors import Error
    from latentdb.likelihoods import (
        BPR,
        BetaDivergence,
        Binomial,
        Gaussian,
        Huber,
        Likelihood,
        Margin,
        NegativeBinomial,
        Prior,
        Softmax,
        ZeroInflatedPoisson,
    )
    from latentdb.models import (
        CP,
        EASE,
        FM,
        MLP,
        NTN,
        RESCAL,
        SUNS,
        Bias,
        Complex,
        Filter,
        Linked,
        Patterns,
        Roles,
        Tucker,
    )
    from latentdb.readers import read
    from latentdb.reporting import plot_components, plot_ranks, report
    from latentdb.solvers import ALS, LBFGS, SGD, Multiplicative
    from latentdb.tables import Database
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'latentdb' has no attribute {name!r}")
        return getattr(import_module(f"latentdb.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
