"""The differentiable operations that models and objectives are written in."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from latentdb.autodiff.node import Node, leaf
from latentdb.kernels import Array, Formula, contiguous, kernels, namespace, threads

CACHE_FLOATS = 1 << 16
KEPT_POSITIONS = 1 << 20


def add(nodes: Iterable[Node]) -> Node:
    return reduce(operator.add, nodes)


def multiply(nodes: Iterable[Node]) -> Node:
    return reduce(operator.mul, nodes)


def _values(nodes: Sequence[Node]) -> list[Array]:
    return [contiguous(node.value) for node in nodes]


def positions(like: Array, count: int | None = None) -> Array:
    """0, 1, 2, … as int32, one for each row of `like` unless a count is given. Only to be read."""
    count = len(like) if count is None else count
    if isinstance(like, np.ndarray) or count > KEPT_POSITIONS:
        return namespace(like).arange(count, dtype=namespace(like).int32, device=like.device)
    return _kept_positions(namespace(like), like.device)[:count]


@cache
def _kept_positions(xp: Any, device: Any) -> Array:
    """On a GPU, each new range would cost a launch."""
    return xp.arange(KEPT_POSITIONS, dtype=xp.int32, device=device)


def ones(*shape: int, like: Array) -> Node:
    return leaf(namespace(like).ones(shape, dtype=like.dtype, device=like.device))


def _scatter(
    factors: Sequence[Node], indices: Sequence[Array], gradient: Array, rows: Sequence[int | None]
) -> None:
    """The pullback of a product of gathered rows, or of its sums if `gradient` is a vector."""
    gradient = contiguous(gradient)
    for n, factor in enumerate(factors):
        if not factor.wanted:
            continue
        others, at = _values([*factors[:n], *factors[n + 1 :]]), [*indices[:n], *indices[n + 1 :]]
        if gradient.ndim == 2:
            others, at = [*others, gradient], [*at, positions(gradient)]
        shape = None if rows[n] is None else (rows[n], others[0].shape[1])
        scale = gradient if gradient.ndim == 1 else None
        out = factor.buffer(shape, gradient)  # type: ignore[arg-type]
        kernels(gradient).add_products(out, indices[n], others, at, scale)


def products(factors: Sequence[Node], indices: Sequence[Array]) -> Node:
    """out[e] = Π_n factors[n][indices[n][e]]"""
    return Node(
        lambda: kernels(indices[0]).products(_values(factors), indices),
        factors,
        lambda gradient: _scatter(factors, indices, gradient, [None] * len(factors)),
    )


def rows(matrix: Node, index: Array | None) -> Node:
    """The given rows, or all of them."""
    return matrix if index is None else products([matrix], [index])


class _SumProducts(Node):
    """It shows its operands, so that a loss of it can be one kernel."""

    __slots__ = ("factors", "indices")

    def __init__(self, factors: Sequence[Node], indices: Sequence[Array], pull: Any) -> None:
        super().__init__(
            lambda: kernels(indices[0]).sum_products(_values(factors), indices), factors, pull
        )
        self.factors, self.indices = factors, indices


def sum_products(
    factors: Sequence[Node], indices: Sequence[Array], first_rows: int | None = None
) -> Node:
    """out[e] = Σ_j Π_n factors[n][indices[n][e], j]

    Given the first factor's row count, its gradient does not need its value.
    """
    if len(factors) == 1:
        return total(products(factors, indices), axis=1)
    sizes = [first_rows] + [None] * (len(factors) - 1)
    return _SumProducts(
        factors, indices, lambda gradient: _scatter(factors, indices, gradient, sizes)
    )


class _Pairs(Node):
    """It shows its operands, so that a GPU can take a softmax of it in fewer bits."""

    __slots__ = ("sides",)

    def __init__(self, u: Node, v: Node, pull: Any) -> None:
        super().__init__(lambda: u.value @ v.value.mT, [u, v], pull)
        self.sides = u, v


def pairs(u: Node, v: Node) -> Node:
    """Each row of `u` with each row of `v`."""

    def pull(gradient: Array) -> None:
        if u.wanted:
            u.receive(gradient @ v.value)
        if v.wanted:
            v.receive(gradient.mT @ u.value)

    return _Pairs(u, v, pull)


def dots(a: Node, b: Node) -> Node:
    """Each row of `a` with the same row of `b`."""

    def pull(gradient: Array) -> None:
        for node, other in ((a, b), (b, a)):
            if node.wanted:
                node.receive(gradient[:, None] * other.value)

    return Node(
        lambda: kernels(a.value).sum_products(_values([a, b]), [positions(a.value)] * 2),
        [a, b],
        pull,
    )


def grouped_product(x: Node, matrices: Node, groups: Array, transpose: bool = False) -> Node:
    """out[e] = x[e] @ matrices[groups[e]], or its transpose. `groups` is sorted."""
    kernel = kernels(groups)

    def pull(gradient: Array) -> None:
        gradient = contiguous(gradient)
        if x.wanted:
            x.receive(kernel.grouped_product(gradient, *_values([matrices]), groups, not transpose))
        if matrices.wanted:
            pair = (*_values([x]), gradient)
            kernel.add_grouped_outer(matrices.buffer(), *pair[:: -1 if transpose else 1], groups)

    return Node(
        lambda: kernel.grouped_product(*_values([x, matrices]), groups, transpose),
        [x, matrices],
        pull,
    )


def outer(factors: Sequence[Node]) -> Node:
    """The Kronecker product of each row of the factors, the first varying slowest."""

    def pair(a: Node, b: Node) -> Node:
        count = len(a.value)
        return (a.reshape(count, -1, 1) * b.reshape(count, 1, -1)).reshape(count, -1)

    return reduce(pair, factors)


def join(parts: Sequence[Node]) -> Node:
    """Matrices side by side."""

    def pull(gradient: Array) -> None:
        start = 0
        for part in parts:
            stop = start + part.value.shape[1]
            if part.wanted:
                part.receive(gradient[:, start:stop])
            start = stop

    return Node(lambda: namespace(parts[0].value).concat(_values(parts), axis=1), parts, pull)


def total(node: Node, axis: int | None = None) -> Node:
    """The sum along one axis of a matrix, or of everything. It is added up in float64."""

    def forward(a: Array) -> Array:
        xp = namespace(a)
        if axis is None:
            return xp.sum(a, dtype=xp.float64)
        # A product is many times faster than a sum over rows of a few numbers.
        ones = xp.ones(a.shape[axis], dtype=a.dtype, device=a.device)
        if axis:
            return a @ ones
        parts = _parts(a, 10 * math.prod(a.shape), most=1 << 16)
        return reduce(operator.add, threads.each(lambda part: ones[part] @ a[part], parts))

    def back(gradient: Array) -> Array:
        xp, a = namespace(node.value), node.value
        gradient = xp.asarray(gradient, dtype=a.dtype, device=a.device)
        return xp.broadcast_to(gradient[:, None] if axis else gradient, a.shape)

    return node.map(forward, back)


def inner(node: Node, weights: Array) -> Node:
    """Σ node·weights, for constant weights. Its gradient does not need the node's value."""

    def forward(a: Array) -> Array:
        return namespace(a).sum(a * weights, dtype=namespace(a).float64)

    return node.map(forward, lambda gradient: _scaled(weights, gradient))


def log(node: Node) -> Node:
    return node.map(lambda a: namespace(a).log(a), lambda gradient: gradient / node.value)


def _parts(flat: Array, work: float, most: int) -> list[slice]:
    """Ranges of rows that fit a CPU's cache. A GPU wants few launches, and takes all at once."""
    return threads.split(len(flat), work, most) if isinstance(flat, np.ndarray) else [slice(None)]


def gram(node: Node) -> Node:
    """nodeᵀ @ node"""

    def forward(a: Array) -> Array:
        parts = _parts(a, len(a) * a.shape[1] ** 2 / 8, most=1 << 16)
        return reduce(operator.add, threads.each(lambda part: a[part].mT @ a[part], parts))

    return node.map(forward, lambda gradient: along_axes(node.value, [gradient + gradient.mT]))


def along_axes(array: Array, matrices: Sequence[Array]) -> Array:
    """Multiply each of the last axes by its square matrix, from the right.

    The array need not have those axes apart, and keeps its shape.
    """
    sizes = [len(matrix) for matrix in matrices]
    flat = contiguous(array).reshape(-1, math.prod(sizes))
    out = namespace(array).empty_like(flat)

    def work(part: slice) -> None:
        result, after = flat[part], math.prod(sizes)
        for size, matrix in zip(sizes, matrices, strict=True):
            after //= size
            result = _along(result, matrix, after)
        out[part] = result.reshape(-1, out.shape[1])

    most = max(1, CACHE_FLOATS // flat.shape[1])
    threads.each(work, _parts(flat, math.prod(flat.shape) * sum(sizes), most))
    return out.reshape(array.shape)


def _along(array: Array, matrix: Array, after: int) -> Array:
    """Multiply the axis that has `after` numbers for each of its steps."""
    if after == 1:
        return array.reshape(-1, len(matrix)) @ matrix
    return matrix.mT @ array.reshape(-1, len(matrix), after)


def quadratic(core: Node, grams: Sequence[Node]) -> Node:
    """⟨core, core with each of its last axes multiplied by a symmetric matrix⟩."""

    def run() -> list[Array]:
        matrices, xp = [gram.value for gram in grams], namespace(core.value)
        sizes = [len(matrix) for matrix in matrices]
        flat = contiguous(core.value).reshape(-1, math.prod(sizes))
        afters = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]

        def multiplied(slices: Array, skip: int = -1) -> Array:
            for axis, matrix in enumerate(matrices):
                slices = slices if axis == skip else _along(slices, matrix, afters[axis])
            return slices

        def slope(slices: Array, axis: int) -> Array:
            a, b = (
                t.reshape(-1, sizes[axis], afters[axis]) for t in (multiplied(slices, axis), slices)
            )
            return a[..., 0].mT @ b[..., 0] if afters[axis] == 1 else xp.sum(a @ b.mT, axis=0)

        slopes: list[Array] = [None] * (1 + len(grams))
        most = max(1, CACHE_FLOATS // flat.shape[1])
        parts = _parts(flat, math.prod(flat.shape) * sum(sizes), most)
        for axis in (axis for axis, gram in enumerate(grams) if gram.wanted):
            slopes[1 + axis] = sum(threads.each(lambda part: slope(flat[part], axis), parts))  # noqa: B023
            value = xp.sum(slopes[1 + axis] * matrices[axis], dtype=xp.float64)
        if core.wanted or not any(gram.wanted for gram in grams):
            product = along_axes(core.value, matrices)
            value, slopes[0] = xp.sum(product * core.value, dtype=xp.float64), 2 * product
        return [value, *slopes]

    return fused(run, [core, *grams])


def _scaled(array: Array, factor: Any) -> Array:
    if isinstance(factor, float):
        return array if factor == 1 else array * float(factor)
    return array * namespace(array).asarray(factor, dtype=array.dtype)


def fused(run: Callable[[], Sequence[Array]], parents: Sequence[Node]) -> Node:
    """A scalar from a kernel that returns it together with its gradient in each parent."""
    results = cache(run)

    def pull(gradient: Any) -> None:
        for parent, slope in zip(parents, results()[1:], strict=True):
            if parent.wanted:
                parent.receive(_scaled(slope, gradient))

    return Node(lambda: results()[0], parents, pull)


def loss(formula: Formula, m: Node, x: Array = None, w: Array = None) -> Node:
    """Σ w·f(x, m). By default x is 0 and w is 1."""
    if isinstance(m, _SumProducts):
        widest = getattr(kernels(m.indices[0]), "WIDEST_LISTED", 0)
        if widest and m.factors[-1].value.shape[1] <= widest:
            # One kernel gathers, judges and scatters.
            listed = partial(kernels(m.indices[0]).listed, formula, _values(m.factors), m.indices)
            return _adding(partial(listed, x, w), m.factors)
    return fused(lambda: kernels(m.value).losses(formula, contiguous(m.value), x, w), [m])


def _adding(kernel: Callable[[Sequence[Array], Any], Array], parents: Sequence[Node]) -> Node:
    """A scalar from a GPU's kernel that also adds a multiple of its gradients into the arrays
    given. So the pullback yields the value too."""
    totals: list[Array] = []

    def run(scale: Any = None) -> Array:
        outs = [one.buffer() if one.wanted and scale is not None else None for one in parents]
        totals.append(kernel(outs, scale))
        return totals[0]

    return Node(lambda: totals[0] if totals else run(), parents, run)


def tile_loss(formula: Formula, u: Node, v: Node, x: Array = None, w: Array = None) -> Node:
    """`loss` of u @ v.T, which never reaches memory whole."""
    wanted = (u.wanted, v.wanted)
    return fused(lambda: kernels(u.value).tiles(formula, *_values([u, v]), x, w, wanted), [u, v])


def softmax_loss(
    negatives: Node, own: Node, offsets: Array, hits: Array, w: Array, whole: bool = False
) -> Node:
    """The kernel `softmax`. It overwrites the value of `negatives`, which nothing else may use.

    `whole` says that each row hits a column, which holds its own score too.
    """
    kernel, sides = kernels(w), getattr(negatives, "sides", ())
    if sides and not isinstance(w, np.ndarray) and kernel.worth_halving(*_values(sides)):
        nodes = sides if whole else (*sides, own)
        return _adding(partial(kernel.halved_softmax, _values(nodes), offsets, hits, w), nodes)
    return fused(
        lambda: kernel.softmax(*_values([negatives, own]), offsets, hits, w), [negatives, own]
    )


def elementwise(formula: Formula, node: Node) -> Node:
    """f(0, m) for each element m."""
    results = cache(lambda: kernels(node.value).elementwise(formula, contiguous(node.value)))
    return node.map(lambda _: results()[0], lambda gradient: gradient * results()[1])


def _complex_product(a: Array, b: Array, conjugate: bool) -> Array:
    return kernels(a).complex_product(contiguous(a), contiguous(b), conjugate)


def complex_product(a: Node, b: Node, conjugate: bool) -> Node:
    """a·b or a·conj(b), where each two neighbours in a row are one complex number."""

    def pull(gradient: Array) -> None:
        if a.wanted:
            a.receive(_complex_product(gradient, b.value, not conjugate))
        if b.wanted:
            pair = (a.value, gradient) if conjugate else (gradient, a.value)
            b.receive(_complex_product(*pair, conjugate=True))

    return Node(lambda: _complex_product(a.value, b.value, conjugate), [a, b], pull)


def complex_cubes(node: Node) -> Node:
    """Σ |z|³ over the complex numbers of `complex_product`."""
    return fused(lambda: kernels(node.value).complex_cubes(contiguous(node.value)), [node])
