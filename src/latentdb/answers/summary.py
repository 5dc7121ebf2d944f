"""What was fitted and how well, in words."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from latentdb.answers.components import about_components
from latentdb.fitted import Ensemble
from latentdb.fitted.missing import in_words, shares_used
from latentdb.spelling import number
from latentdb.tables import Table

METRICS = {
    "auprc": "AUPRC",
    "roc_auc": "ROC AUC",
    "mrr": "MRR",
    "calibration_error": "calibration error",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "deviance": "deviance",
}
HEADLINES = {
    "facts": ("auprc", "mrr"),
    "classes": ("accuracy", "rmse"),
    "counts": ("rmse", "deviance"),
    "measurements": ("rmse",),
}
MOST_COLUMNS = 40
"""Of a database, whose metrics are printed."""


def baseline_of(table: Table, name: str = "") -> str:
    """What the metrics that begin with `baseline_` come from."""
    if table.kind == "classes":
        return "the mean" if name in ("rmse", "mae") else "the commonest"
    if table.kind != "measurements" and table.unlisted == "zero":
        return "frequencies alone"
    return "the base rate" if table.kind == "facts" else "the mean"


def figure(value: Any) -> str:
    """Nothing for an absent one."""
    return number(value) if isinstance(value, float) and value == value else ""


def beside_baseline(table: Table, metrics: Mapping[str, Any], name: str) -> str:
    """Such as "0.97 (the commonest: 0.37)"."""
    own, plain = figure(metrics.get(name)), figure(metrics.get(f"baseline_{name}"))
    return f"{own} ({baseline_of(table, name)}: {plain})" if own and plain else own


def _metrics(table: Table, metrics: Mapping[str, Any], names: Iterable[str]) -> str:
    figures = {name: beside_baseline(table, metrics, name) for name in names}
    return ", ".join(f"{METRICS[name]} {text}" for name, text in figures.items() if text)


def held_out(model: Ensemble) -> Iterator[str]:
    database, hidden = model.database, model.summary.get("hidden", {})
    alone = len(database.tables) == 1
    figures = {
        table: _metrics(table, hidden[table.name], METRICS if alone else HEADLINES[table.kind])
        for table in database.tables
        if table.name in hidden
    }
    lines = [f"  {database.title(table)} {text}" for table, text in figures.items() if text]
    if alone and lines:
        ((table, text),) = figures.items()
        yield f"On held-out {'facts' if table.kind == 'facts' else 'values'}: {text}."
    elif lines:
        if (more := len(lines) - MOST_COLUMNS) > 1:
            lines[MOST_COLUMNS:] = [f"  and {more} more columns, which `inspect --json` shows"]
        yield "On held-out values:\n" + ";\n".join(lines) + "."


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
    if forecasts := list(summary.get("forecasts", {}).values()):
        more = f", and {len(forecasts) - 3} more columns" * (len(forecasts) > 3)
        how = _how({"seconds": summary.get("seconds")})
        yield f"Learnt{how} to forecast {'; '.join(forecasts[:3])}{more}."
        if summary.get("hidden"):
            yield "The held-out rows were the latest, and were forecast from earlier ones."
    elif count := len(summary.get("columns", ())):
        factors = f"; and {names} for the links" if members[0].values else ""
        each = "one column" if count == 1 else f"each of {count} columns"
        yield f"Fitted a predictor for {each}{factors}{_how({'seconds': summary.get('seconds')})}."
    elif len(members) == 1:
        yield f"Fitted {names} with {losses}{_how(summary)}."
    else:
        yield f"Fitted and combined {names}{_how({'seconds': summary.get('seconds')})}."
    if summary.get("cut_short") == "interrupted":
        yield "The fit was interrupted, and this is the best that it had found."
    elif summary.get("cut_short"):
        yield "The fit was cut short by its limit, so a higher one may give better answers."
    yield from held_out(model)
    yield from about_components(model)
    if raw := [model.database.title(a.table) for a in model.answerers if a.column == "score"]:
        yield f"Answers for {', '.join(raw)} are uncalibrated scores, not probabilities."
    if not forecasts:
        yield from in_words(shares_used(model.answerers, model.missing))
