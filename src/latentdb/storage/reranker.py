"""A graph's `Reranker` in a model file."""

import math
from collections.abc import Mapping
from typing import Any

from latentdb.features.links import LINK_FEATURES, RELATION_FEATURES, has_link_features
from latentdb.fitted.reranker import Reranker
from latentdb.storage.archive import Archive, require
from latentdb.tables import Table
from latentdb.trees import Forest


def reranker_entry(reranker: Reranker | None) -> dict[str, Any] | None:
    if reranker is None:
        return None
    return vars(reranker) | {"forests": [vars(forest) for forest in reranker.forests]}


def read_reranker(
    archive: Archive, entry: Mapping[str, Any] | None, table: Table
) -> Reranker | None:
    if entry is None:
        return None
    forests = tuple(
        Forest(
            archive.array(own["start"], "float64", 1),
            archive.array(own["roots"], "int32", None),
            archive.array(own["nodes"], "int32", None, 4),
            archive.array(own["numbers"], "float32", None),
        )
        for own in entry["forests"]
    )
    gate, slope, rise = (float(entry[name]) for name in ("gate", "slope", "rise"))
    sound = forests and all(
        forest.accepts(1 + LINK_FEATURES + RELATION_FEATURES) for forest in forests
    )
    bounded = math.isfinite(gate + slope + rise) and min(slope, rise) >= 0
    require(sound and bounded and has_link_features(table), "a graph's trees are wrong")
    relations = archive.array(entry["relations"], "float32", None, RELATION_FEATURES)
    return Reranker(relations, gate, slope, rise, forests)
