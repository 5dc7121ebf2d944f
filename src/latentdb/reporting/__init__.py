"""Pictures of a model, and the page that holds them."""

from latentdb.reporting.components import plot_components
from latentdb.reporting.page import report
from latentdb.reporting.ranks import plot_ranks

__all__ = ["plot_components", "plot_ranks", "report"]
