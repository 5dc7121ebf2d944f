"""What was fitted and how well, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from latentdb.fitted import Ensemble

METRICS = {
    "auprc": "AUPRC",
    "roc_auc": "ROC AUC",
    "mrr": "MRR",
    "calibration_error": "calibration error",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "deviance": "deviance",
}


def _metrics(metrics: Mapping[str, Any]) -> str:
    numbers = ((words, metrics.get(name)) for name, words in METRICS.items())
    return ", ".join(f"{words} {x:.3g}" for words, x in numbers if isinstance(x, float) and x == x)


def _how(summary: Mapping[str, Any]) -> str:
    forms = {"solver": " by {}", "seconds": " in {:.3g} s", "stopped_because": " ({})"}
    return "".join(form.format(summary[n]) for n, form in forms.items() if summary.get(n))


def sentences(model: Ensemble) -> Iterator[str]:
    members, summary = model.members, model.summary
    names = ", ".join(str(member.recipe.model) for member in members)
    # Several tables' settings would fill the screen; `summary` has them.
    spelled = (str(loss) for member in members for loss in member.recipe.likelihoods)
    several = len(model.answerers) > 1
    losses = ", ".join(dict.fromkeys(s.partition("(")[0] if several else s for s in spelled))
    if len(members) == 1:
        yield f"Fitted {names} with {losses}{_how(summary)}."
    else:
        yield f"Fitted and combined {names}{_how({'seconds': summary.get('seconds')})}."
    for answerer in model.answerers:
        table = answerer.table
        if figures := _metrics(summary.get("hidden", {}).get(table.name, {})):
            of = f" of {table.name}" if len(model.answerers) > 1 else ""
            yield f"On held-out {'facts' if table.kind == 'facts' else 'cells'}{of}: {figures}."
    if raw := [a.table.name for a in model.answerers if a.column == "score"]:
        yield f"Answers for {', '.join(raw)} are uncalibrated scores, not probabilities."
    if any(answerer.uses_missing for answerer in model.answerers):
        yield f"Probabilities assume that {100 * model.missing:g}% of the true facts are unlisted."
