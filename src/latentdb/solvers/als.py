"""Alternating least squares: each block in turn moves to the minimum of a squared loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, like, namespace
from latentdb.objectives import Objective, Pass
from latentdb.solvers.base import State, copy
from latentdb.solvers.sweeps import Sweeping


@dataclass(frozen=True)
class ALS(Sweeping):
    """Where every cell weighs the same, a block's Hessian is made of Gram matrices, and one solve
    finds the minimum. Otherwise each row has its own system, solved by conjugate gradients.
    """

    name, patience, iterations = "als", 3, 500
    inner: int = 3
    """Steps of conjugate gradients for each block."""

    def extrapolate(self, vector: Array, previous: Array, momentum: float) -> Array:
        return vector + momentum * (vector - previous)

    def update(self, objective: Objective, state: State, name: str, gradient: Array | None) -> None:
        values, span, penalty = (
            objective.layout.views(state.vector),
            objective.spans[name],
            objective.penalties[name],
        )
        tables, block = objective.tables([name]), values[name]
        curvatures = [one.scorer.curvature(values, name) for _, one in tables]
        uniform = all(curvatures) and all(one.evidence.uniform for _, one in tables)
        weights = [weight * (one.evidence.zero_weight if uniform else 1) for weight, one in tables]
        solve = _inverse(
            curvatures, weights, penalty, 1 if uniform else _coverage(objective, name, tables)
        )
        if uniform and gradient is None and all(one.closed for _, one in tables):
            # The closed form's gradient is the Hessian times the block, and cancels in the step.
            listed = objective.data(state.vector, [name], loss=False, closed=False)[1][span]
            block[...] = solve(listed.reshape(block.shape)) * -0.5
            return

        def slope(known: Array | None = None) -> Array:
            data = (
                objective.data(state.vector, [name], loss=False)[1][span]
                if known is None
                else known
            )
            return 0.5 * data.reshape(block.shape) + penalty * block

        if uniform:
            block -= solve(slope(gradient))
        else:
            shape = objective.layout.blocks[name]
            by_row = shape.domain is not None and shape.uses == 1
            steps = min(self.inner, shape.size // len(block)) if by_row else self.inner
            _conjugate_gradients(
                block, slope(gradient), slope, solve, steps, by_row, shape.uses > 1
            )


def _inverse(
    curvatures: list[Array], weights: list[float], penalty: float, coverage: Array
) -> Callable[[Array], Array]:
    """Applies (coverage·H + λ)⁻¹, where H is the weighted sum of the tables' curvatures."""
    if not all(curvatures):
        return lambda gradient: gradient
    first, *rest = curvatures[0]
    xp = namespace(first)
    first = sum(weight * matrices[0] for weight, matrices in zip(weights, curvatures, strict=True))
    systems = [xp.linalg.eigh(xp.astype(matrix, xp.float64)) for matrix in (first, *rest)]
    noise = 4 * xp.finfo(first.dtype).eps
    sizes = [xp.maximum(values, noise * values[-1]) for values, _ in systems]
    spectrum = reduce(lambda a, b: (a[:, None] * b).reshape(-1), sizes)
    if not rest and isinstance(coverage, int):
        basis = systems[0][1]
        inverse = like((basis / (spectrum + penalty + 1e-30)) @ basis.mT, first)
        return lambda gradient: ops.along_axes(gradient, [inverse])
    bases, scales = (
        [like(basis, first) for _, basis in systems],
        like(spectrum, first) * coverage + (penalty + 1e-30),
    )

    def solve(gradient: Array) -> Array:
        rotated = ops.along_axes(gradient, bases).reshape(-1, len(spectrum)) / scales
        return ops.along_axes(rotated, [basis.mT for basis in bases]).reshape(gradient.shape)

    return solve


def _coverage(objective: Objective, name: str, tables: list[tuple[float, Pass]]) -> Array:
    """For each row of a block, the mean weight of its cells."""
    domain = objective.layout.blocks[name].domain
    shares = [
        one.evidence.coverage[key]
        for _, one in tables
        for key, own in enumerate(one.table.domains)
        if own.name == domain
    ]
    if not shares:
        return float(np.mean([one.evidence.coverage[0].mean() for _, one in tables]))
    return objective.device.floats(np.mean(shares, axis=0)[:, None])


def _conjugate_gradients(
    block: Array,
    gradient: Array,
    slope: Callable[[], Array],
    solve: Callable[[Array], Array],
    steps: int,
    by_row: bool,
    curved: bool,
) -> None:
    """Minimize in place. The Hessian's product with a direction is a difference of gradients."""
    xp, start = namespace(block), copy(block)
    shape = (-1,) + (1,) * (block.ndim - 1)

    def dot(a: Array, b: Array) -> Array:
        rows = len(block) if by_row else 1
        return xp.einsum("ij,ij->i", a.reshape(rows, -1), b.reshape(rows, -1)).reshape(shape)

    def ratio(a: Array, b: Array) -> Array:
        return xp.where(b > 0, a / b, xp.zeros_like(a))

    # A long probe keeps rounding out of the difference; where F is not quadratic it must be short.
    reach = (dot(start, start) + xp.mean(start * start) + 1e-6) * (1e-4 if curved else 1)
    residual, move, direction, size = -gradient, xp.zeros_like(block), 0.0, None
    for _ in range(steps):
        guess = solve(residual)
        size, last = dot(residual, guess), size
        direction = guess if last is None else guess + ratio(size, last) * direction
        probe = xp.sqrt(ratio(reach, dot(direction, direction))) + 1e-20
        block[...] = start + probe * direction
        bent = (slope() - gradient) / probe
        length = ratio(size, dot(direction, bent))
        move, residual = move + length * direction, residual - length * bent
    block[...] = start + move
