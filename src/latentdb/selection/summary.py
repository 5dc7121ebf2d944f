"""What was fitted and how well, as JSON values."""

from collections.abc import Sequence
from typing import Any

from latentdb.selection.combining import Choice
from latentdb.selection.recipes import describe, rank_of, repeating_options
from latentdb.spelling import plain
from latentdb.tables import Database
from latentdb.training.job import Trained


def summarize(
    database: Database,
    fits: Sequence[Trained],
    choice: Choice | None,
    tried: list[dict[str, Any]],
    seconds: float,
) -> dict[str, Any]:
    """The figures of a single fit are the first member's."""
    final, names = fits[0], [table.name for table in database.tables]
    recipe, recipes = final.member.recipe, [fit.member.recipe for fit in fits]
    summary: dict[str, Any] = {
        "model": str(recipe.model),
        "likelihood": ", ".join(dict.fromkeys(map(str, recipe.likelihoods))),
        "solver": final.solver,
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
        summary["hidden"] = {
            n: own for n, own in zip(names, choice.validation.metrics, strict=True) if own
        }
        summary["curves"] = {
            n: own for n, own in zip(names, choice.validation.curves, strict=True) if own
        }
        relations = (choice.validation.by_relation(*pair) for pair in enumerate(database.tables))
        summary["relations"] = {n: own for n, own in zip(names, relations, strict=True) if own}
    stacked = choice is not None and len(choice.members) > 1
    if len(tried) > 1 or stacked:
        summary |= {"tried": tried, "repeat_with": repeating_options(recipes, stacked)}
    return plain(summary)
