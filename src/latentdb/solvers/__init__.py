"""The solvers, each a step, and the driver that runs them."""

from latentdb import naming
from latentdb.solvers.als import ALS
from latentdb.solvers.base import Solver
from latentdb.solvers.budget import Budget, budget_of
from latentdb.solvers.driver import Monitor, Run, advance, begin
from latentdb.solvers.lbfgs import LBFGS
from latentdb.solvers.multiplicative import Multiplicative
from latentdb.solvers.sgd import SGD
from latentdb.solvers.variational import Variational

SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver for solver in (ALS, Multiplicative, LBFGS, SGD, Variational)
}


def parse_solver(given: object) -> Solver:
    """A solver, its class, or its name with any settings."""
    if isinstance(given, type) and issubclass(given, Solver):
        given = given()
    return given if isinstance(given, Solver) else naming.parse(str(given), SOLVERS, "solver")


__all__ = [
    "ALS",
    "LBFGS",
    "SGD",
    "SOLVERS",
    "Budget",
    "Monitor",
    "Multiplicative",
    "Run",
    "Solver",
    "Variational",
    "advance",
    "begin",
    "budget_of",
    "parse_solver",
]
