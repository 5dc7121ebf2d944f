"""A table whose observations the workers hold, each a few runs of them."""

import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latentdb.cluster.connection import Cluster
from latentdb.cluster.packing import pack, unpack
from latentdb.errors import Error
from latentdb.kernels import Array
from latentdb.readers.observations import together
from latentdb.tables import CellIndex, Cells, Table
from latentdb.validation.splits import HeldOut, fold_of


def _call(piece: Table, arrays: list[Array]) -> Any:
    """On a copy, so that the piece keeps no index."""
    return unpack(*map(np.array, arrays))(replace(piece))


def results(cluster: Cluster, futures: list[Any]) -> Iterator[Any]:
    """One at a time, each then released. Dask works out again what a lost worker held."""
    while futures:
        yield cluster.persistently(futures.pop(0).result)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scattered(Table):
    """Its own observations are a sample, for starts and for the cells that judge a fit."""

    is_sample = True
    cluster: Cluster = field(compare=False)
    pieces: list[Any] = field(compare=False)
    """Futures of tables that hold runs of the cells, in order."""
    on_disk: Table = field(compare=False)
    """The whole table, mapped from temporary files, since a fitted model holds its data."""
    checksum: int
    """Tells a checkpoint's data from other data with the same sample."""

    def _map(self, function: Callable[[Table], Any]) -> list[Any]:
        packed, places = pack(function), self.cluster.places(len(self.pieces))
        calls = zip(places, self.pieces, strict=True)
        return [self.cluster.submit(worker, _call, piece, packed) for worker, piece in calls]

    def each(self, measure: Callable[[Table], Any]) -> Iterator[Any]:
        return results(self.cluster, self._map(measure))

    def hide(self, folds: int, seed: int) -> HeldOut:
        """One fold, but for the cells with a label that would otherwise have none."""

        def among(cells: Cells) -> Any:
            return fold_of(cells, folds, seed) == 0

        chosen = self.each(lambda own: own.take(among(own.cells)))
        listed = replace(together(list(chosen)), domains=self.domains, blanks=self.blanks[:, :0])
        cells, names = listed.cells, np.array([domain.name for domain in self.domains])

        def seen(own: Table) -> Any:
            kept = own.cells[:, ~among(own.cells)]
            keys = zip(cells, names, strict=True)
            return np.stack([np.isin(labels, kept[names == name]) for labels, name in keys])

        listed = listed.take(self.total(seen).all(axis=0))
        gone = CellIndex(listed.cells, self.shape)

        def rest(own: Table) -> Table:
            rows = among(own.cells)
            rows[rows] = gone.find(own.cells[:, rows]) >= 0
            return own.take(~rows)

        training = replace(rest(self), pieces=self._map(rest))  # type: ignore[call-arg]
        return HeldOut(listed, training, 1 / folds, self.unlisted == "zero", among)


def copy_to_disk(cluster: Cluster, pieces: list[Any], sample: Table) -> tuple[Table, int]:
    """The pieces as one table, and its checksum. They pass through memory one at a time."""
    sizes = cluster.client.map(lambda own: (len(own), own.weights is not None), pieces, pure=False)
    lengths, weighted = zip(*results(cluster, sizes), strict=True)
    count, keys, done, blanks = sum(lengths), len(sample.keys), 0, []
    numbers = 1 + any(weighted) + len(sample.columns)
    dtype = np.result_type(sample.values, *[float] * (numbers > 1))
    checksums = [0] * (keys + numbers)
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
            for piece in results(cluster, list(pieces)):
                own = [piece.values, *[piece.row_weights] * any(weighted), *piece.columns.values()]
                for n, row in enumerate([*piece.cells, *(np.asarray(a, dtype) for a in own)]):
                    file, place = (files[0], n) if n < keys else (files[1], n - keys)
                    file.seek((place * count + done) * row.itemsize)
                    file.write(data := row.tobytes())
                    checksums[n] = zlib.crc32(data, checksums[n])
                done += len(piece)
                blanks.append(piece.blanks)
            cells = np.asarray(np.memmap(files[0], np.int32, "c", shape=(keys, count)))
            values, *others = np.asarray(np.memmap(files[1], dtype, "c", shape=(numbers, count)))
    except OSError as error:
        raise Error(
            f"Cannot keep the model's cells in {tempfile.gettempdir()} ({error.strerror}). "
            "Set TMPDIR to a folder with more room."
        ) from None
    table = replace(
        sample,
        cells=cells,
        values=values,
        blanks=np.concatenate(blanks, axis=1),
        weights=others.pop(0) if any(weighted) else None,
        columns=dict(zip(sample.columns, others, strict=True)),
    )
    return table, zlib.crc32(table.blanks.tobytes() + str(checksums).encode())
