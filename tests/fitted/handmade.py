"""Models built by hand, from random parameters."""

import numpy as np

from latentdb.api.model import FittedModel
from latentdb.fitted import Calibrator, Member, Recipe
from latentdb.likelihoods import parse_likelihood
from latentdb.models import parse_model
from latentdb.tables import Box, Database, Domain, Table, distinct

KNOTS = np.array([[-1.0, 0.0, 2.0], [-5.0, -3.0, 1.0]])
KEYS = ["subject", "relation", "object"]


def domain(name, size):
    return Domain(name, np.array([f"{name[0]}{n}" for n in range(size)], object))


def table(keys, cells, values=None, kind="facts", unlisted="zero", name="data", **more):
    cells = np.ascontiguousarray(cells, np.int32)
    values = np.ones(cells.shape[1]) if values is None else np.asarray(values, float)
    blanks = np.ascontiguousarray(more.pop("blanks", cells[:, :0]), np.int32)
    domains = tuple(keys.values())
    return Table(name, tuple(keys), domains, cells, values, kind, unlisted, blanks, **more)


def triples(entities=12, relations=3, facts=60, blanks=0, seed=0, **more):
    """Random triples, none of which has its subject as its object."""
    rng, people = np.random.default_rng(seed), domain("entity", entities)
    keys = dict(zip(KEYS, (people, domain("relation", relations), people), strict=True))
    shape = entities, relations, entities
    cells = distinct(Box.whole(shape).sample(facts + blanks, rng), shape)[0]
    cells = rng.permutation(cells[:, cells[0] != cells[2]], axis=1)
    if more.get("kind", "facts") != "facts":
        more["values"] = rng.integers(1, 6, cells.shape[1] - blanks)
    return table(keys, cells[:, blanks:], blanks=cells[:, :blanks], relation=1, **more)


def member(database, model, likelihood="bernoulli-logit", seed=0, dtype="float32"):
    loss, rng = parse_likelihood(likelihood), np.random.default_rng(seed)
    model = parse_model(model) if isinstance(model, str) else model
    recipe = Recipe(model, (loss,) * len(database.tables), (0.1, 0.2))
    layout, scorers = recipe.bind(database)
    values = {
        name: rng.standard_normal(block.shape, dtype) * (block.spread or 0.5)
        for name, block in layout.blocks.items()
    }
    if loss.nonnegative:
        values = {name: np.abs(array) for name, array in values.items()}
    return Member(recipe, layout, scorers, values)


def fitted(tables, models="cp(4)", likelihood="bernoulli-logit", seed=0, missing=0.1, **calibrator):
    """`models` is one name, or a list of members."""
    database = Database(tuple(tables) if isinstance(tables, list) else (tables,))
    models = models if isinstance(models, list) else [models]
    members = [member(database, model, likelihood, seed + n) for n, model in enumerate(models)]
    calibrator = {"weights": (1.0,) * len(members), "spread": 0.5} | calibrator
    calibrators = [
        Calibrator(**{"knots": KNOTS if t.kind == "facts" else None} | calibrator)
        for t in database.tables
    ]
    summary = {"model": str(models[0]), "solver": "lbfgs", "seconds": 1.5, "loss": 2.0}
    return FittedModel(
        database, members, calibrators, summary, [(1, 0.5, 3.0), (2, 1.0, 2.0)], missing
    )


def every_cell(model):
    return Box.whole(model.database.tables[0].shape).cells()


def rows(table, cells):
    return list(
        zip(*(d.labels[at] for d, at in zip(table.domains, cells, strict=True)), strict=True)
    )


def listed(frame, keys=KEYS):
    return list(frame[keys].itertuples(index=False, name=None))
