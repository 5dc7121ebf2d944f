"""What was fitted and how well, as JSON values."""

from collections.abc import Sequence
from typing import Any

from latentdb.selection.ensembles.combining import Choice
from latentdb.selection.recipes import describe, rank_of, repeating_options
from latentdb.selection.search import Search
from latentdb.spelling import plain
from latentdb.tables import Database
from latentdb.training.job import Trained
from latentdb.validation.baseline import baseline_metrics
from latentdb.validation.intervals import NUMBERS, held_out_coverage, tested_cases


def summarize(
    database: Database,
    fits: Sequence[Trained],
    choice: Choice | None,
    search: Search,
    seconds: float,
) -> dict[str, Any]:
    """The figures of a single fit are the first member's."""
    final, tried = fits[0], search.log
    recipe, recipes = final.member.recipe, [fit.member.recipe for fit in fits]
    summary: dict[str, Any] = {
        "model": str(recipe.model),
        "likelihood": ", ".join(dict.fromkeys(map(str, recipe.likelihoods))),
        "solver": str(final.solver),
        "rank": rank_of(recipe),
        "penalty": recipe.penalty[0] if len(set(recipe.penalty)) == 1 else recipe.penalty,
        "loss": final.loss,
        "loss_is_exact": final.loss_is_exact,
        "iterations": final.history[-1][0],
        "seconds": seconds,
        "stopped_because": final.stopped_because,
    }
    if len(final.start_losses) > 1:
        summary["starts"] = final.start_losses
    if len(fits) > 1 or len(tried) > 1:
        summary["members"] = [describe(one) for one in recipes]
    if choice:
        found = choice.validation
        summary |= {"hidden": {}, "curves": {}, "relations": {}}
        for at, table in enumerate(database.tables):
            metrics = found.metrics[at] and found.metrics[at] | baseline_metrics(
                found, search.holdouts, at
            )
            if metrics and table.kind in NUMBERS and search.request.calibrate:
                tested = tested_cases(search.holdouts, choice.members, found, at)
                metrics |= held_out_coverage(table, tested)
            parts = {
                "hidden": metrics,
                "curves": found.curves[at],
                "relations": found.by_relation(at, table),
            }
            for name, part in parts.items():
                summary[name] |= {table.name: part} if part else {}
    stacked = choice is not None and len(choice.members[0]) > 1
    if len(tried) > 1 or stacked:
        summary |= {"tried": tried, "repeat_with": repeating_options(recipes, stacked)}
    return plain(summary)
