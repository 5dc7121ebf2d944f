"""What a fit found out about its components, in words."""

from collections.abc import Iterator
from typing import Any

from latentdb.fitted import Ensemble

DEGENERATE = -0.85
"""The congruence below which two components are commonly held to cancel each other."""
OPPOSED = -0.5
"""Below this they have begun to."""


def _gain(higher: list[dict[str, Any]]) -> str:
    if not higher:
        return ""
    rank, share, objection = (higher[0][n] for n in ("rank", "explained_variance", "objection"))
    return f"; rank {rank} would explain {share:.2%}, but is {objection}"


def about_components(model: Ensemble) -> Iterator[str]:
    record, member = model.summary.get("components", {}), model.components or model.members[0]
    rows, penalty = record.get("ranks", []), member.recipe.penalty[0]
    if rows:
        own, *higher = (row for row in rows if row["rank"] >= record["rank"])
        whose = "The factors are those of a separate CP" if model.components else "The factors have"
        rank = f"{whose}{' of' * bool(model.components)} rank {own['rank']}"
        why = "the largest that is stable and replicates"
        why = "as no rank could be defended" if own["objection"] else why
        yield f"{rank}, {why}. It explains {own['explained_variance']:.2%}{_gain(higher)}."
        opposed = any(row["degeneracy"] < OPPOSED for row in higher)
        if opposed and model.database.tables[0].values.min(initial=0) >= 0:
            yield "No value is negative, so --model cp --nonnegative may support more components."
        if not record["complete"]:
            more = "--model cp goes further" if model.components else "raise --max-seconds"
            yield f"The study of ranks was cut short at {rows[-1]['rank']}; {more}."
    if penalty > record.get("default_penalty", penalty):
        yield f"Two components cancelled each other, so the penalty was raised to {penalty:g}."
    if record.get("degeneracy", 0) < DEGENERATE:
        yield (
            f"The fit is degenerate: two components cancel each other (congruence "
            f"{record['degeneracy']:.2f}), so do not read them. Lower the rank, raise the penalty, "
            "or use --nonnegative."
        )
