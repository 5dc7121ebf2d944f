"""What was fitted and how well, as JSON values."""

import math
import shlex
from typing import Any

from latentdb.fitted.member import Recipe
from latentdb.models import Factorization
from latentdb.tables import Database
from latentdb.training.search import Trial
from latentdb.training.trainer import Trained


def plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def repeating_options(recipe: Recipe) -> str:
    words = ["--model", str(recipe.model), "--penalty", f"{recipe.penalty[0]:g}"]
    if len(set(map(str, recipe.likelihoods))) == 1:
        words += ["--likelihood", str(recipe.likelihoods[0])]
    return shlex.join(words)


def summarize(
    database: Database,
    final: Trained,
    trial: Trial | None,
    tried: list[dict[str, Any]],
    seconds: float,
) -> dict[str, Any]:
    recipe, names = final.member.recipe, [table.name for table in database.tables]
    ranks = (part.rank for part in recipe.model.parts if isinstance(part, Factorization))
    summary = {
        "model": str(recipe.model),
        "likelihood": ", ".join(dict.fromkeys(map(str, recipe.likelihoods))),
        "solver": final.solver,
        "rank": next(ranks, None),
        "penalty": recipe.penalty[0] if len(set(recipe.penalty)) == 1 else recipe.penalty,
        "loss": final.loss,
        "loss_is_exact": final.loss_is_exact,
        "iterations": final.history[-1][0],
        "seconds": seconds,
        "stopped_because": final.stopped_because,
    }
    if len(final.start_losses) > 1:
        summary["starts"] = final.start_losses
    if trial:
        summary["hidden"] = {
            n: own for n, own in zip(names, trial.verdict.figures, strict=True) if own
        }
        summary["curves"] = {
            n: own for n, own in zip(names, trial.verdict.curves, strict=True) if own
        }
    if len(tried) > 1:
        summary |= {"tried": tried, "repeat_with": repeating_options(recipe)}
    return plain(summary)  # type: ignore[no-any-return]
