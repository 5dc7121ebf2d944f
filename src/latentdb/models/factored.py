"""What the models that give each label a vector have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from latentdb.autodiff import Node, Parameters, leaf, ops
from latentdb.errors import Error
from latentdb.kernels import Array, namespace
from latentdb.models.base import Labels, Scorer
from latentdb.models.layout import Block, Layout
from latentdb.tables import Table


class Factored(Scorer):
    """Each key in `factors` has a matrix, whose rows are also that key's side V."""

    def __init__(self, table: Table, layout: Layout, constant: bool = False) -> None:
        self.table, self.layout, self.constant = table, layout, constant
        self.affine = constant
        self.factors: dict[int, str] = {}

    def add_factor(self, key: int, rank: int, block: Block, tied: bool = True) -> None:
        """Give a key its matrix: that of its domain, or if not `tied`, one of its own."""
        domain, relational = self.table.domains[key], key == self.table.relation
        width = rank - self._is_constant(key)
        if width < 1:
            raise Error("With the constant factor, the rank must be at least 2.")
        owner = domain.name if tied else self.table.keys[key]
        uses = self.table.domains.count(domain) if tied else 1
        block = replace(block, shape=(len(domain), width), domain=domain.name, uses=uses)
        self.factors[key] = self.layout.add(self.layout.name(owner, relational=relational), block)

    def _is_constant(self, key: int) -> bool:
        return self.constant and key != self.table.relation

    def candidates(self, p: Parameters, key: int, labels: Labels = None) -> Node:
        vectors = ops.rows(p[self.factors[key]], labels)
        if not self._is_constant(key):
            return vectors
        return ops.join([leaf(namespace(vectors.value).ones_like(vectors.value[:, :1])), vectors])

    def vectors(self, p: Parameters, key: int) -> Node | None:
        return Factored.candidates(self, p, key) if key in self.factors else None

    def fill_first(self, values: Mapping[str, Array], keys: Sequence[int], size: float) -> None:
        """Make the first entry of these keys' vectors one number, unless it is the constant."""
        for key in keys:
            if not self._is_constant(key):
                values[self.factors[key]][:, 0] = size

    def squares_from_grams(
        self, p: Parameters, grams: Mapping[int, Node], box: Sequence[Labels]
    ) -> Node:
        """Σ m², given VᵀV for each key in `factors`."""
        raise NotImplementedError

    def grams(self, p: Parameters, box: Sequence[Labels]) -> dict[int, Node]:
        def gram(key: int) -> Node:
            made = ("gram", self.factors[key], id(box[key]))
            return p.shared(made, lambda: ops.gram(self.candidates(p, key, box[key])))

        return {key: gram(key) for key in self.factors}

    def squares(self, p: Parameters, box: Sequence[Labels]) -> Node:
        return self.squares_from_grams(p, self.grams(p, box), box)

    def curvature(self, values: Mapping[str, Array], name: str) -> Sequence[Array]:
        """Σ m² is linear in each Gram matrix, and its slope there is that factor's curvature."""
        keys = [key for key, factor in self.factors.items() if factor == name]
        if not keys or 2 not in self.closed_forms:
            return ()
        p, box = Parameters(values), [None] * len(self.table.keys)
        grams = self.grams(p, box)
        start = int(self._is_constant(keys[0]))
        size, like = values[name].shape[1] + start, values[name]
        slope = namespace(like).zeros((size, size), dtype=like.dtype, device=like.device)
        for key in keys:
            grams[key].collect(slope)
        self.squares_from_grams(p, grams, box).backward()
        return [((slope + slope.mT) / 2)[start:, start:]]
