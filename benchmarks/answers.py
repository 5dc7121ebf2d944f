"""Time a fitted model's calls, on models with random parameters and power-law norms.

python benchmarks/answers.py [--entities 2600000] [--model FILE]
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from latentdb.api.model import FittedModel, load
from latentdb.fitted import Calibrator, Member, Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import parse_model
from latentdb.tables import Box, Database, Domain, Table, distinct

rng = np.random.default_rng(0)


def graph(model: str, likelihood: str, entities: int, relations: int, facts: int) -> FittedModel:
    things, kinds = (
        Domain(name, np.array([f"{name[0]}{n}" for n in range(size)], object))
        for name, size in (("entities", entities), ("relation", relations))
    )
    shape, keys = (entities, relations, entities), ("subject", "relation", "object")
    cells = distinct(Box.whole(shape).sample(facts, rng), shape)[0]
    values, domains = np.ones(cells.shape[1]), (things, kinds, things)
    table = Table("graph", keys, domains, cells, values, "facts", "zero", cells[:, :0], relation=1)
    database = Database((table,))
    recipe = Recipe(parse_model(model), (parse_likelihood(likelihood),), (0, 0))
    layout, scorers = recipe.bind(database)
    parameters = {}
    for name, block in layout.blocks.items():
        parameters[name] = rng.standard_normal(block.shape, np.float32) * block.spread
        if block.domain == things.name:
            parameters[name] *= (1 + rng.pareto(3, (entities, 1))).astype(np.float32)
    calibrator = Calibrator(knots=np.array([[0.0, 1.0], [-20.0, -19.99]]))
    return FittedModel(
        database, [Member(recipe, layout, scorers, parameters)], [calibrator], {}, [], 0.1
    )


def report(work: str, call: Callable[[], Any], repeats: int = 3) -> None:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{work:<58}{min(times):>9.4f} s   peak so far {peak:.2f} GB", flush=True)


def medium() -> None:
    model = graph("complex(100)", "softmax", 14_541, 237, 310_000)
    answerer, cells = model.answerer(), model.database.tables[0].cells
    where, test = {"subject": "e1", "relation": "r1"}, cells[:, ::15][:, :20_500]
    report("suggest for one subject and relation, 14,541 entities", lambda: model.suggest(where), 9)
    report("ranks of 41,000 queries", lambda: [answerer.ranks(test, key, cells) for key in (0, 2)])
    report("top 10 of 5e10 cells", lambda: model.suggest(top=10), 1)

    model = graph("cp(32)", "bernoulli-logit", 14_541, 237, 310_000)
    table = model.database.tables[0]
    columns = zip(table.keys, table.domains, table.sample(2_000_000, rng), strict=True)
    rows = pd.DataFrame({key: domain.labels[at] for key, domain, at in columns})
    report("predict 2 million labelled rows, cp(32)", lambda: model.predict(rows))


def saved(path: Path) -> None:
    """A model of your own, asked about the contexts of a hundred of its facts."""
    report(f"load {path.name}", lambda: load(path), 1)
    model = load(path)
    table = model.database.tables[0]
    cells = table.cells[:, rng.integers(len(table), size=101)]
    keys = list(zip(table.keys, table.domains, cells, strict=True))[:-1]
    wheres = ({key: domain.labels[at[n]] for key, domain, at in keys} for n in range(101))
    report("its first suggest", lambda: model.suggest(next(wheres)), 1)
    report("a hundred more", lambda: [model.suggest(where) for where in wheres], 1)


def large(entities: int) -> None:
    model = graph("rescal(32)", "gaussian", entities, 100, 13 * entities)
    report(f"top 10 of {entities:,} entities, rescal(32)", lambda: model.suggest(top=10), 1)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.ldb")
        report("save", lambda: model.save(path), 1)
        report(f"load {path.stat().st_size / 1e9:.2f} GB", lambda: load(path), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=300_000, help="of the large model")
    parser.add_argument("--model", type=Path, help="a saved model, to time its suggestions")
    arguments = parser.parse_args()
    if arguments.model:
        saved(arguments.model)
    medium()
    large(arguments.entities)
