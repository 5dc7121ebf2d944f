"""Pictures of a model, and the page that holds them."""

from latentdb.reporting.components import plot_components
from latentdb.reporting.page import report

__all__ = ["plot_components", "report"]
