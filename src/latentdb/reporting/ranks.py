"""Fit, stability and core consistency against rank."""

from collections.abc import Iterable

import pandas as pd
from matplotlib import rc_context
from matplotlib.ticker import MaxNLocator

from latentdb.api.model import FittedModel
from latentdb.reporting.canvas import COLORS, FAINT, RULE, STYLE, Picture
from latentdb.reporting.components import check_model
from latentdb.study.ranks import CONSISTENT, REPLICATED, STABLE


def plot_ranks(model: FittedModel, ranks: Iterable[int] | None = None) -> Picture:
    """A Matplotlib figure of the study that chose CP's rank, or of a new one of `ranks`.

    Where the fit made no study, ranks from 1 to two above the model's own are studied.
    """
    check_model(model)
    found = model.diagnostics(ranks, refit=False)
    if found["ranks"].empty:
        found = model.diagnostics(range(1, found["rank"] + 3), refit=False)
    return draw_ranks(found["ranks"], found["rank"])


def draw_ranks(study: pd.DataFrame, own_rank: int) -> Picture:
    study = study.set_index("rank").drop(columns="objection").astype(float)
    has_core = study["core_consistency"].notna().any()
    with rc_context(STYLE):
        figure = Picture(figsize=(3.0 * (2 + has_core), 2.6), layout="constrained")
        fit, agreement, *core = panels = figure.subplots(1, 2 + has_core)
        for axes in panels:
            axes.axvline(own_rank, color=RULE, linewidth=6, alpha=0.6, zorder=0)
            axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
            axes.set(xlabel="rank", xlim=(study.index.min() - 0.4, study.index.max() + 0.4))
        style = {"marker": "o", "markersize": 4, "color": COLORS[0]}
        fit.plot(study["explained_variance"], **style)
        fit.set_title("Share explained")
        lines = (
            ("stability", "between starts", STABLE),
            ("split_half", "between halves", REPLICATED),
        )
        for (name, label, bar), color in zip(lines, COLORS, strict=False):
            agreement.plot(study[name], label=label, **style | {"color": color})
            agreement.axhline(bar, color=color, linestyle=":", linewidth=1)
        agreement.set(title="Agreement", ylim=(-0.05, 1.05))
        agreement.legend(fontsize=7.5, loc="lower left")
        for axes in core:
            axes.plot(study["core_consistency"].clip(lower=0), **style)
            axes.axhline(CONSISTENT, color=FAINT, linestyle=":", linewidth=1)
            axes.set(title="Core consistency", ylim=(-5, 105))
            axes.set_yticks([0, 25, 50, 75, 100], ["≤ 0", "25", "50", "75", "100"])
    return figure
