"""A knowledge graph of any size, with planted communities and power-law degrees."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

COMMUNITIES = 25
NOISE = 0.05
BLOCK_ROWS = 1 << 20
KEYS = ("subject", "relation", "object")


def power_law(size: int, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Draws below `size`, with the chance of i about proportional to (i + 1) ** -0.75."""
    return (rng.uniform(1, (size + 1) ** 0.25, count) ** 4).astype(np.int64).clip(1, size) - 1


def planted_facts(entities: int, relations: int, count: int) -> NDArray[np.int32]:
    """Distinct facts (3, count), shuffled, in which every entity occurs.

    Entity e is in community e % COMMUNITIES, and each relation maps communities one to one.
    """
    rng = np.random.default_rng(0)
    maps = rng.permuted(np.tile(np.arange(COMMUNITIES), (relations, 1)), axis=1)
    shape = (entities, relations, entities)

    def draw(subjects: NDArray[np.int64]) -> NDArray[np.int64]:
        n = len(subjects)
        links = power_law(relations, n, rng)
        communities = maps[links, subjects % COMMUNITIES]
        noisy = rng.random(n) < NOISE
        communities[noisy] = rng.integers(COMMUNITIES, size=noisy.sum())
        objects = power_law(entities // COMMUNITIES, n, rng) * COMMUNITIES + communities
        return np.ravel_multi_index((subjects, links, objects), shape)

    facts = draw(np.arange(entities))
    while len(facts) < count:
        facts = np.append(facts, draw(power_law(entities, count - len(facts), rng)))
        facts.sort()
        facts = facts[np.append(True, facts[1:] != facts[:-1])]
    return np.array(np.unravel_index(rng.permutation(facts), shape), np.int32)


def write_parquet(facts: NDArray[np.int32], path: Path) -> None:
    """With text labels, such as e12 and r3."""
    with pq.ParquetWriter(path, pa.schema(dict.fromkeys(KEYS, pa.string()))) as writer:
        for start in range(0, facts.shape[1], BLOCK_ROWS):
            writer.write_table(labelled(facts[:, start : start + BLOCK_ROWS]))


def labelled(facts: NDArray[np.int32]) -> pa.Table:
    columns = [
        pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
        for prefix, numbers in zip("ere", facts, strict=True)
    ]
    return pa.table(columns, names=KEYS)
