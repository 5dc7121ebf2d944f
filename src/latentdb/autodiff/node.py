"""Arrays that remember how they were made, so that a gradient can flow back through them."""

import heapq
import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from latentdb.kernels import Array, contiguous, namespace, threads

_births = itertools.count()


class Node:
    """A value that is computed when first read, and its pullback.

    `pull(gradient)` hands each wanted parent its share. A gradient that needs no forward value,
    as that of a linear term, never computes one.
    """

    __slots__ = ("_compute", "_owned", "_value", "birth", "gradient", "parents", "pull", "wanted")

    def __init__(
        self, compute: Callable[[], Array], parents: Sequence["Node"] = (), pull: Any = None
    ) -> None:
        self._compute, self.pull, self.birth = compute, pull, next(_births)
        self.parents = [parent for parent in parents if parent.wanted]
        self.wanted: bool = bool(self.parents)
        self._value: Array = None
        self.gradient: Array = None
        self._owned = False

    @property
    def value(self) -> Array:
        if self._value is None:
            self._value = self._compute()
        return self._value

    def collect(self, gradient: Array) -> "Node":
        """Make this a parameter, whose gradient is added into the given array."""
        self.gradient, self.wanted, self._owned, self.pull = gradient, True, True, None
        return self

    def receive(self, gradient: Array) -> None:
        """Add to this node's gradient. The array given is never written to."""
        if self.gradient is None:
            self.gradient = gradient
        elif self._owned and getattr(gradient, "shape", None) == self.gradient.shape != ():
            threads.in_chunks(operator.iadd, self.gradient, gradient)
        elif self._owned:
            self.gradient += gradient
        else:
            self.gradient, self._owned = contiguous(self.gradient + gradient), True

    def buffer(self, shape: Sequence[int] | None = None, like: Array = None) -> Array:
        """This node's gradient, for a kernel to add into. A shape spares computing the value."""
        if not self._owned:
            like = self.value if shape is None else like
            zeros = namespace(like).zeros(shape or like.shape, dtype=like.dtype, device=like.device)
            if self.gradient is not None:
                zeros += self.gradient
            self.gradient, self._owned = zeros, True
        return self.gradient

    def backward(self, gradient: Array = 1.0) -> None:
        """Add this node's pullback of `gradient` into the gradients of the parameters."""
        if not self.wanted:
            return
        self.receive(gradient)
        waiting, seen = [(-self.birth, self)], {self.birth}
        while waiting:
            _, node = heapq.heappop(waiting)
            if node.pull is None or node.gradient is None:
                continue
            gradient, node.gradient, node._owned = node.gradient, None, False
            node.pull(gradient)
            for parent in node.parents:
                if parent.birth not in seen:
                    seen.add(parent.birth)
                    heapq.heappush(waiting, (-parent.birth, parent))

    def map(self, forward: Callable[[Array], Array], back: Callable[[Array], Array]) -> "Node":
        """A function of this node alone."""
        return Node(lambda: forward(self.value), [self], lambda g: self.receive(back(g)))

    def _pair(self, other: Any, forward: Any, to_self: Any, to_other: Any) -> "Node":
        other = other if isinstance(other, Node) else leaf(other)

        def pull(gradient: Array) -> None:
            for node, back in ((self, to_self), (other, to_other)):
                if node.wanted:
                    node.receive(_unbroadcast(back(gradient, self, other), node))

        return Node(lambda: forward(self.value, other.value), [self, other], pull)

    def __add__(self, other: Any) -> "Node":
        return self._pair(other, lambda a, b: a + b, lambda g, a, b: g, lambda g, a, b: g)

    def __mul__(self, other: Any) -> "Node":
        return self._pair(
            other, lambda a, b: a * b, lambda g, a, b: g * b.value, lambda g, a, b: g * a.value
        )

    def __matmul__(self, other: Any) -> "Node":
        return self._pair(
            other,
            lambda a, b: a @ b,
            lambda g, a, b: g @ b.value.mT,
            lambda g, a, b: a.value.mT @ g,
        )

    @property
    def T(self) -> "Node":
        """The last two axes swapped."""
        return self.map(lambda a: a.mT, lambda g: g.mT)

    def reshape(self, *shape: int) -> "Node":
        return self.map(lambda a: a.reshape(shape), lambda g: g.reshape(self.value.shape))

    def permute(self, *axes: int) -> "Node":
        back = tuple(map(axes.index, range(len(axes))))
        return self.map(
            lambda a: contiguous(namespace(a).permute_dims(a, axes)),
            lambda g: namespace(g).permute_dims(g, back),
        )


def _unbroadcast(gradient: Array, node: Node) -> Array:
    """Sum over the axes along which the node's value was repeated."""
    if not getattr(gradient, "ndim", 0):
        return gradient
    shape = node.value.shape
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (namespace(gradient).sum(gradient, axis=axes) if axes else gradient).reshape(shape)


def leaf(value: Array, gradient: Array = None) -> Node:
    """A constant, or a parameter whose gradient is added into the given array."""
    node = Node(lambda: value)
    return node if gradient is None else node.collect(gradient)


class Parameters:
    """Named arrays as nodes. Gradients are taken for the names in `gradients`, and added there."""

    def __init__(
        self, values: Mapping[str, Array], gradients: Mapping[str, Array] | None = None
    ) -> None:
        self.values, self.gradients = values, gradients or {}
        self._nodes: dict[Hashable, Node] = {}

    def __getitem__(self, name: str) -> Node:
        return self.shared(name, lambda: leaf(self.values[name], self.gradients.get(name)))

    @property
    def used(self) -> set[str]:
        """The names that have been asked for."""
        return self.values.keys() & self._nodes.keys()

    def shared(self, key: Hashable, make: Callable[[], Node]) -> Node:
        """One node for `key`, however often it is asked for."""
        if key not in self._nodes:
            self._nodes[key] = make()
        return self._nodes[key]
