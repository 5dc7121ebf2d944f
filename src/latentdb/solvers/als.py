"""Alternating least squares: each block in turn moves to the minimum of a squared loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from latentdb.autodiff import ops
from latentdb.kernels import Array, like, namespace
from latentdb.objectives import Objective, Pass
from latentdb.objectives.objective import inner
from latentdb.solvers.base import State, copy
from latentdb.solvers.dense import dense_problem, sweep
from latentdb.solvers.sweeps import Sweeping


@dataclass(frozen=True)
class ALS(Sweeping):
    """Where every cell weighs the same, a block's Hessian is made of Gram matrices, and one solve
    finds the minimum. Otherwise each row has its own system, solved by conjugate gradients.
    """

    name, patience, iterations, solves, squared = "als", 4, 500, True, True
    inner: int = 3
    """The most steps of conjugate gradients for each block."""

    def extrapolate(self, block: Array, previous: Array, momentum: float) -> Array:
        return block + momentum * (block - previous)

    def start(self, objective: Objective, state: State) -> None:
        """Cores come first, since entity vectors fitted to random ones would learn nothing."""
        cores = [name for name, block in objective.layout.blocks.items() if len(block.shape) > 2]
        losses = [self.update(objective, state, name, name == cores[-1]) for name in cores]
        self.prepare(state, losses[-1] if losses else objective(state.vector, ())[0])

    def step(self, objective: Objective, state: State) -> None:
        # Without gaps, the general sweep is a few matrix products too.
        if (problem := dense_problem(objective)) and problem.w is not None:
            sweep(problem, objective, state)
        else:
            super().step(objective, state)

    def update(self, objective: Objective, state: State, name: str, loss: bool) -> float:
        values, span = objective.layout.views(state.vector), objective.spans[name]
        tables, block, penalty = objective.tables([name]), values[name], objective.penalties[name]
        form, data_terms = objective.layout.blocks[name], [one.data_term for _, one in tables]
        curvatures = [one.scorer.curvature(values, name) for one in data_terms]
        uniform = all(curvatures) and all(one.uniform for one in data_terms)
        weights = [weight * (one.data_term.zero_weight if uniform else 1) for weight, one in tables]
        coverage = None if uniform else _coverage(objective, name, tables)
        solve = _inverse(curvatures, weights, penalty, coverage)

        def half_gradient(loss: bool = False) -> tuple[float, Array]:
            value, gradient = objective.data(state.vector, [name], loss)
            return value, 0.5 * gradient[span].reshape(block.shape) + penalty * block

        # Where F is an exact quadratic in the block, its fall follows from the step.
        predictable = (
            loss and form.uses == 1 and not (uniform and any(one.gaps for one in data_terms))
        )
        if uniform and all(one.closed and not one.scorer.affine for _, one in tables):
            # The closed form's gradient is the Hessian times the block, and cancels in the step.
            listed = objective.data(state.vector, [name], loss=False, closed=False)[1][span]
            block[...] = solve(listed.reshape(block.shape))
            block *= -0.5
            if predictable and len(objective.passes) == 1:
                at_zero = tables[0][0] * data_terms[0].squares + objective.penalty(
                    state.vector, but=name
                )
                return at_zero + 0.5 * float(inner(listed, state.vector[span]))
            return objective(state.vector, ())[0] if loss else 0.0
        checked = form.uses > 1 and not uniform
        before, slope = half_gradient(predictable or checked)
        before += objective.penalty(state.vector) if predictable or checked else 0
        # A bias is one number in each row, whose curvature its coverage gives exactly.
        if uniform or (form.degree == 1 and form.size == len(block) and all(curvatures)):
            move = -solve(slope)
        else:
            by_row = form.domain is not None and form.uses == 1
            steps = min(self.inner, form.size // len(block)) if by_row else self.inner
            move = conjugate_gradients(
                block, slope, lambda: half_gradient()[1], solve, steps, by_row, form.uses > 1
            )
        if checked:
            return _descend(objective, state.vector, block, move, before)
        block += move
        fall = -float(inner(slope.reshape(-1), move.reshape(-1))) if predictable else 0
        # Rounding would swamp what is left after a fall of nearly everything.
        if predictable and fall < 0.99 * before:
            return before - fall
        return objective(state.vector, ())[0] if loss else 0.0


def _descend(
    objective: Objective, vector: Array, block: Array, move: Array, before: float
) -> float:
    """Take as much of a move as lowers F, where F is not quadratic. Returns F."""
    start = copy(block)
    for shortening in range(8):
        block[...] = start + move / 4**shortening
        if (after := objective(vector, ())[0]) <= before:
            return after
    block[...] = start
    return before


def _inverse(
    curvatures: list[Array], weights: list[float], penalty: float, coverage: Array | None
) -> Callable[[Array], Array]:
    """Applies (coverage·H + λ)⁻¹, where H is the weighted sum of the tables' curvatures."""
    if not all(curvatures):
        return lambda gradient: gradient
    first, xp = curvatures[0][0], namespace(curvatures[0][0])
    # Directions with less curvature than rounding error are treated as having that much.
    noise = xp.finfo(first.dtype).eps
    if len(curvatures[0]) > 1:
        matrices, weight = curvatures[0], weights[0]
    else:
        matrices, weight = [sum(w * own[0] for w, own in zip(weights, curvatures, strict=True))], 1
    if len(matrices) == 1 and coverage is None:
        system = xp.astype(matrices[0], xp.float64)
        system += xp.diag(16 * noise * xp.diag(system) + (penalty + 1e-30))
        inverse = xp.linalg.inv(system)
        # The inverse of a nearly singular system is only of use in full precision.
        if xp.max(xp.diag(inverse) * xp.diag(system)) > 1e3:
            return lambda gradient: like(ops.along_axes(like(gradient, inverse), [inverse]), first)
        return lambda gradient: ops.along_axes(gradient, [like(inverse, first)])
    found = {id(matrix): matrix for matrix in matrices}
    found = {key: xp.linalg.eigh(matrix) for key, matrix in found.items()}
    spectra, bases = zip(*(found[id(matrix)] for matrix in matrices), strict=True)
    sizes = (xp.maximum(values, 4 * noise * values[-1]) for values in spectra)
    spectrum = weight * reduce(lambda a, b: (a[:, None] * b).reshape(-1), sizes)
    scales = 1 / (spectrum * (1 if coverage is None else coverage) + (penalty + 1e-30))

    def solve(gradient: Array) -> Array:
        rotated = ops.along_axes(gradient, bases).reshape(-1, len(spectrum))
        rotated *= scales
        return ops.along_axes(rotated, [basis.mT for basis in bases]).reshape(gradient.shape)

    return solve


def _coverage(objective: Objective, name: str, tables: list[tuple[float, Pass]]) -> Array:
    """For each row of a block, the mean weight of its cells."""
    domain = objective.layout.blocks[name].domain
    shares = [
        one.data_term.coverage[key]
        for _, one in tables
        for key, own in enumerate(one.table.domains)
        if own.name == domain
    ]
    if not shares:
        return float(np.mean([one.data_term.coverage[0].mean() for _, one in tables]))
    return objective.device.floats(np.mean(shares, axis=0)[:, None])


def conjugate_gradients(
    block: Array,
    gradient: Array,
    slope: Callable[[], Array],
    solve: Callable[[Array], Array],
    steps: int,
    by_row: bool,
    curved: bool,
) -> Array:
    """The move towards the minimum. A Hessian product is a difference of gradients."""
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
        if last is not None and xp.sum(size) < 0.003 * xp.sum(last):
            break
        direction = guess if last is None else guess + ratio(size, last) * direction
        # The ratio of the squares would overflow for a row that has no cells, and so fades to 0.
        probe = ratio(xp.sqrt(reach), xp.sqrt(dot(direction, direction))) + 1e-20
        block[...] = start + probe * direction
        bent = (slope() - gradient) / probe
        length = ratio(size, abs(dot(direction, bent)))
        move, residual = move + length * direction, residual - length * bent
    block[...] = start
    return move
