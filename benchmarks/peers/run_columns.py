"""Boosted trees on a table, or on featuretools' features: `python run_columns.py FOLDER`.

The folder has problem.json and a Parquet file for each table, and gets answers.json, whose
slower parts are kept if it is there. This needs requirements-columns.txt, in an environment of
its own.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble


def relational_features(tables, problem, table, column):
    """Deep feature synthesis to depth 2, with the default primitives and without the target."""
    import featuretools

    entities = featuretools.EntitySet()
    links = [link for link in problem["links"] if link[:2] != [table, column]]
    for name, frame in tables.items():
        frame = frame.drop(columns=[column] if name == table else [])
        # Both ends of a link need one type.
        ends = {c for t, c, _ in links if t == name} | {problem["keys"][name]} - {None}
        frame = frame.assign(**{end: as_text(frame[end]) for end in ends})
        entities.add_dataframe(
            frame,
            name,
            index=problem["keys"][name] or "row",
            make_index=not problem["keys"][name],
            logical_types=dict.fromkeys(ends, "Categorical"),
        )
    for child, own, parent in links:
        if child != parent:
            entities.add_relationship(parent, problem["keys"][parent], child, own)
    order = entities[table].index
    features, _ = featuretools.dfs(entityset=entities, target_dataframe_name=table, max_depth=2)
    return features.loc[order].reset_index(drop=True)


def as_text(keys):
    return keys.convert_dtypes().astype("string")


def categories(values):
    codes = pd.factorize(as_text(values))[0]
    return pd.Series(pd.Categorical.from_codes(codes, range(codes.max() + 1)))


def typed(frame):
    """Numbers as floats and all else as categories, under names that LightGBM accepts."""
    columns = (
        own.astype(float) if pd.api.types.is_numeric_dtype(own) else categories(own)
        for _, own in frame.items()
    )
    kept = (own for own in columns if own.nunique(dropna=False) > 1)
    return pd.DataFrame({f"x{at}": own for at, own in enumerate(kept)})


def defaults(x, y, classes, threads):
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    return kind(n_jobs=threads, verbose=-1).fit(x, y).predict


def stopped_early(x, y, classes, threads):
    """Up to 2,000 short steps, as many as a tenth of the rows asks for; then refitted on all."""
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    settings = {"learning_rate": 0.05, "reg_lambda": 1.0, "n_jobs": threads, "verbose": -1}
    held = np.random.default_rng(0).random(len(y)) < 0.1
    held &= np.isin(y, y[~held]) | (not classes)
    stop = [lightgbm.early_stopping(30, verbose=False)]
    pilot = kind(n_estimators=2000, **settings)
    pilot.fit(x[~held], y[~held], eval_set=[(x[held], y[held])], callbacks=stop)
    return kind(n_estimators=max(pilot.best_iteration_, 1), **settings).fit(x, y).predict


def histograms(x, y, classes, threads):
    many = [name for name in x.select_dtypes("category") if len(x[name].cat.categories) > 254]

    def plain(own):
        own = own.assign(**{name: own[name].cat.codes for name in many})
        return own.loc[:, x.notna().any()]

    if classes:
        lone = np.unique(y, return_counts=True)[1].min() < 2
        model = ensemble.HistGradientBoostingClassifier(early_stopping=not lone and "auto")
    else:
        model = ensemble.HistGradientBoostingRegressor()
    model.set_params(random_state=0).fit(plain(x), y)
    return lambda asked: model.predict(plain(asked))


def conformal_quantiles(x, y, asked, threads):
    """Romano, Patterson and Candès's 90% intervals, calibrated on a fifth of the rows."""
    held = np.random.default_rng(0).random(len(y)) < 0.2
    settings = {"objective": "quantile", "n_estimators": 300, "n_jobs": threads, "verbose": -1}
    low, high = (
        lightgbm.LGBMRegressor(alpha=level, **settings).fit(x[~held], y[~held]).predict
        for level in (0.05, 0.95)
    )
    misses = np.maximum(low(x[held]) - y[held], y[held] - high(x[held]))
    margin = np.quantile(misses, 0.9 * (1 + 1 / held.sum()))
    return [(low(asked) - margin).tolist(), (high(asked) + margin).tolist()]


LEARNERS = {
    "LightGBM": defaults,
    "LightGBM, tuned": stopped_early,
    "HistGradientBoosting": histograms,
}


def answer(tables, problem, target, kept):
    table, column, classes = target["table"], target["column"], target["classes"]
    began, values, threads = time.perf_counter(), tables[table][column], problem["threads"]
    if problem["links"]:
        x = typed(relational_features(tables, problem, table, column))
    else:
        x = typed(tables[table].drop(columns=column))
    known, asked = values.notna().to_numpy(), x.iloc[target["rows"]]
    y = np.array(as_text(values[known]), str) if classes else values[known].to_numpy(float)
    found = kept | {"answers": kept.get("answers", {})}
    for name, learn in LEARNERS.items():
        if learn is defaults or name not in found["answers"]:
            found["answers"][name] = learn(x[known], y, classes, threads)(asked).tolist()
        if learn is defaults:
            found["seconds"] = time.perf_counter() - began
    if target["interval"] and "interval" not in found:
        found["interval"] = conformal_quantiles(x[known], y, asked, threads)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    problem = json.loads((folder / "problem.json").read_text())
    tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in problem["keys"]}
    file, targets = folder / "answers.json", problem["targets"]
    kept = json.loads(file.read_text()) if file.exists() else [{}] * len(targets)
    answers = [answer(tables, problem, *pair) for pair in zip(targets, kept, strict=True)]
    file.write_text(json.dumps(answers))
