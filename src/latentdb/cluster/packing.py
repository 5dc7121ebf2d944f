"""Sending functions and terms to workers without the tables that they refer to."""

import io
import pickle
from dataclasses import fields
from typing import Any

import numpy as np

from latentdb.kernels import Array
from latentdb.tables import Domain, Table

LARGE_BYTES = 1 << 20
OBSERVATIONS = ("cells", "values", "blanks", "weights", "columns")


def numbered(domain: Domain) -> Domain:
    """The domain without its text."""
    return Domain(domain.name, range(len(domain)), domain.order, domain.bin)  # type: ignore[arg-type]


def pack(value: Any) -> list[Array]:
    """A pickle, then its large arrays. A table loses its observations, so reading them fails."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Domain):
                return object.__new__, (Domain,), vars(numbered(value))
            if isinstance(value, Table):
                kept = (field.name for field in fields(Table) if field.name not in OBSERVATIONS)
                return object.__new__, (Table,), {name: getattr(value, name) for name in kept}
            return super().reducer_override(value)

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= LARGE_BYTES:
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return not large

    file, arrays = io.BytesIO(), list[Array]()
    Pickler(file, 5, in_band).dump(value)
    return [np.frombuffer(file.getbuffer(), np.uint8), *arrays]


def unpack(first: Array, *arrays: Array) -> Any:
    return pickle.loads(first, buffers=arrays)


class Parcel:
    """One of the arrays of `pack`. It is copied on arrival, to be aligned and writable."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.array,)
