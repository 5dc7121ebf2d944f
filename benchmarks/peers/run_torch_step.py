"""The logit loss and its gradient over all cells of a graph, in plain PyTorch on dense arrays."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from exact import Problem
from peers.common import Figures, serve
from timing import timed

Scores = Callable[[slice], Tensor]
"""The scores (relations, subjects, objects) of a range of relations."""


def new(*shape: int) -> Tensor:
    return (0.3 * torch.randn(shape)).requires_grad_()


def tucker(entities: int, relations: int, rank: int, hidden: int) -> Scores:
    a, links, core = new(entities, rank), new(relations, rank), new(rank, rank * rank)
    return lambda k: a @ (links[k] @ core).view(-1, rank, rank) @ a.T


def ntn(entities: int, relations: int, rank: int, hidden: int) -> Scores:
    a, cores, u = new(entities, rank), new(relations, hidden, rank, rank), new(relations, hidden)
    return lambda k: torch.einsum("kh,khso->kso", u[k], torch.sigmoid(a @ cores[k] @ a.T))


def mlp(entities: int, relations: int, rank: int, hidden: int) -> Scores:
    a, links, v = new(entities, rank), new(relations, rank), new(3, rank, hidden)
    b, u = new(hidden), new(hidden)

    def scores(k: slice) -> Tensor:
        contexts = (links[k] @ v[0] + b)[:, None] + a @ v[1]
        return (contexts[:, :, None] + a @ v[2]).sigmoid_() @ u

    return scores


def fm(entities: int, relations: int, rank: int, hidden: int) -> Scores:
    s, r, o = new(entities, rank), new(relations, rank), new(entities, rank)
    b, b_s, b_r, b_o = new(1), new(entities), new(relations, 1), new(entities)

    def scores(k: slice) -> Tensor:
        by_subject, by_object = r[k] @ s.T + b_s + b_r[k] + b, r[k] @ o.T + b_o
        return by_subject[:, :, None] + by_object[:, None] + s @ o.T

    return scores


def run(problem: Problem, *, model: str, rank: int, hidden: int) -> Figures:
    """The best of several block sizes, since a block that stays in cache can be faster."""
    torch.set_flush_denormal(True)
    truth = torch.from_numpy(problem.dense()).float().transpose(0, 1).contiguous()
    build = {"tucker": tucker, "ntn": ntn, "mlp": mlp, "fm": fm}[model]
    scores = build(*problem.shape[:2], rank, hidden)

    def step(block: int) -> None:
        for start in range(0, len(truth), block):
            k = slice(start, start + block)
            binary_cross_entropy_with_logits(scores(k), truth[k], reduction="sum").backward()

    return {"seconds": min(timed(partial(step, block))[0] for block in (1, 4, 16, len(truth)))}


if __name__ == "__main__":
    serve("torch", run)
