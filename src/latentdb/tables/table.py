"""A table of cells, and the domains of its keys."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from latentdb.errors import Error
from latentdb.tables.box import Box
from latentdb.tables.cells import CellIndex, Cells, Floats, Ints

Kind = Literal["facts", "counts", "measurements", "classes"]
Unlisted = Literal["zero", "unknown"]


@dataclass(frozen=True, eq=False)
class Domain:
    """The things that one or more keys name. A label's position is its number."""

    name: str
    """Unique in a database."""
    labels: NDArray[np.object_]
    """Distinct strings. The empty string is the padding of a table with mixed arities."""
    order: Literal["number", "date"] | None = None
    """Set where the labels are numbers, or dates in one clear spelling. They are sorted by it,
    except that `extend` puts new labels last, however they are spelled."""
    bin: str | None = None
    """How raw values become labels: hour, day, week, month, year or a width."""
    leading: str | None = None
    """Whether "day" or "month" is first in dates like 1/7/2024, if the data showed it."""

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Table:
    """Observations of cells. A cell that occurs twice is two observations.

    In a table of classes, the class is the last key and every value is 1.
    """

    name: str
    keys: tuple[str, ...]
    domains: tuple[Domain, ...]
    cells: Cells
    values: Floats
    kind: Kind
    unlisted: Unlisted
    blanks: Cells
    """Listed cells whose value is unknown; distinct, and none is in `cells`.

    In a table of classes they are tuples without a class, and their last key is 0.
    """
    weights: Floats | None = None
    relation: int | None = None
    """The key that selects a relation."""
    value: str | None = None
    """The name of the value column."""
    columns: Mapping[str, Floats] = field(default_factory=dict)
    """Further numbers for each observation: features, trials or a prior's parameters."""
    types: tuple[Box, ...] | None = None
    """The cells that exist: box k is relation k's, or the one box of a table without relations."""
    likelihood: str | None = None
    """A schema's choice for this table."""
    importance: float | None = None
    """A schema's factor on this table's loss; None balances the tables."""

    is_sample: ClassVar[bool] = False
    """Whether a cluster's workers hold the observations, and those here merely stand for them."""

    def __len__(self) -> int:
        return len(self.values)

    def __sizeof__(self) -> int:
        """Dask decides by it what to move, and what to spill to disk."""
        return self.cells.nbytes + self.values.nbytes

    def each(self, measure: Callable[["Table"], Any]) -> Iterable[Any]:
        """The measure of each piece of the observations. They are one piece, unless elsewhere."""
        return [measure(self)]

    def total(self, measure: Callable[["Table"], Any]) -> Any:
        return sum(self.each(measure))

    @cached_property
    def count(self) -> int:
        """The number of observations, wherever they are."""
        return int(self.total(len))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(domain) for domain in self.domains)

    def key(self, name: Any) -> int:
        """The number of the key of this name."""
        names = [key.casefold() for key in self.keys]
        if name not in self.keys and str(name).casefold() not in names:
            raise Error(f"There is no key {name!r}; choose from {', '.join(self.keys)}.")
        return self.keys.index(name) if name in self.keys else names.index(str(name).casefold())

    @property
    def row_weights(self) -> Floats:
        """`weights`, which are all 1 where none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def domain_of(self) -> dict[str, Domain]:
        return dict(zip(self.keys, self.domains, strict=True))

    @property
    def value_name(self) -> str:
        """The column that holds its values or classes, where it is shown as rows."""
        if self.kind == "classes":
            return self.keys[-1]
        return self.value or ("count" if self.kind == "counts" else "value")

    @property
    def entity_keys(self) -> tuple[int, ...]:
        return tuple(key for key in range(len(self.keys)) if key != self.relation)

    @property
    def relations(self) -> int:
        return 1 if self.relation is None else len(self.domains[self.relation])

    @property
    def pair(self) -> tuple[int, int] | None:
        """The first two keys that share a domain: subject and object."""
        keys = self.entity_keys
        pairs = ((a, b) for a in keys for b in keys if a < b and self.domains[a] is self.domains[b])
        return next(pairs, None)

    @property
    def ranked_keys(self) -> tuple[int, ...]:
        """The keys that a ranking predicts. Beside a pair, further keys such as time are given."""
        if self.kind == "classes":
            return (len(self.keys) - 1,)
        keys, pair = self.entity_keys or (0,), self.pair
        return tuple(key for key in keys if not pair or self.domains[key] is self.domains[pair[0]])

    @cached_property
    def boxes(self) -> tuple[Box, ...]:
        """Disjoint boxes that together hold every cell."""
        return self.types or (Box.whole(self.shape),)

    @property
    def size(self) -> int:
        """The number of cells, listed or not. It may exceed 2**63."""
        return sum(box.size for box in self.boxes)

    @cached_property
    def index(self) -> CellIndex:
        """Finds the observation of a cell."""
        return CellIndex(self.cells, self.shape)

    def mentions(self, cells: Cells) -> NDArray[np.bool_]:
        """Whether each cell is listed, with a value or blank."""

        def found(own: Table) -> NDArray[np.bool_]:
            blanks = CellIndex(own.blanks, own.shape)
            return (own.index.find(cells) >= 0) | (blanks.find(cells) >= 0)

        return self.total(found) > 0

    def column(self, setting: float | str) -> Floats:
        """A number for each observation: the named one of `columns`, or the same for all."""
        if not isinstance(setting, str):
            return np.full(len(self), float(setting))
        for name, column in self.columns.items():
            if name.lower() == setting.lower():
                return column
        raise Error(f"Table {self.name} has no numeric column {setting!r}.")

    def first_invalid(self, valid: Callable[["Table"], Any]) -> str | None:
        """The first observation that fails a test, for a message."""
        for bad in self.each(lambda own: own.take(np.flatnonzero(~valid(own))[:1])):
            if len(bad):
                labels = zip(self.keys, self.domains, bad.cells[:, 0], strict=True)
                cell = ", ".join(f"{key}={domain.labels[at]}" for key, domain, at in labels)
                return f"In {self.name}, the value {bad.values[0]:g} at {cell}"
        return None

    def take(self, rows: Ints | NDArray[np.bool_]) -> "Table":
        """The same table with only these observations."""
        return replace(
            self,
            cells=np.ascontiguousarray(self.cells[:, rows]),
            values=self.values[rows],
            weights=None if self.weights is None else self.weights[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
        )

    def sample(self, count: int, rng: np.random.Generator) -> Cells:
        """Cells drawn uniformly from all that exist, with replacement."""
        shares = np.array([box.size / self.size for box in self.boxes])
        counts = zip(self.boxes, rng.multinomial(count, shares), strict=True)
        return np.concatenate([box.sample(n, rng) for box, n in counts if box.size], axis=1)


def domains_by_key(tables: Iterable[Table]) -> dict[str, Domain]:
    return {key: domain for table in tables for key, domain in table.domain_of.items()}
