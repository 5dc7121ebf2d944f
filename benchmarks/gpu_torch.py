"""The GPU benchmark's baselines, in plain PyTorch. The caller turns TF32 on."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding, pad, softplus

from peers.run_torch_complex import n3, product


def bernoulli(factors: Sequence[Tensor], cells: Tensor, rows: int) -> tuple[float, list[Tensor]]:
    """CP's logit loss over all cells of a three-way table and its gradient, in blocks of rows."""
    a, b, c = (factor.detach().requires_grad_() for factor in factors)
    contexts = (a[:, None] * b).flatten(0, 1)
    # cuBLAS is slow on rows that are not aligned. Each added column costs log 2 a row.
    u, v = contexts.detach(), pad(c.detach(), (0, 0, 0, -len(c) % 16))
    du, dv, sums = torch.empty_like(u), torch.zeros_like(v), []
    for block, slopes in zip(u.split(rows), du.split(rows), strict=True):
        scores = block @ v.T
        sums.append(softplus(scores).sum())
        torch.mm(scores.sigmoid_(), v, out=slopes)
        dv.addmm_(scores.T, block)
    listed = -(embedding(cells[0], a) * embedding(cells[1], b) * embedding(cells[2], c)).sum()
    torch.autograd.backward([contexts, c, listed], [du, dv[: len(c)], None])
    padding = (len(v) - len(c)) * len(u) * float(softplus(torch.zeros(())))
    loss = torch.stack(sums).double().sum() + listed.detach() - padding
    return float(loss), [a.grad, b.grad, c.grad]


def listed(
    factors: Sequence[Tensor], cells: Tensor, x: Tensor, rows: int, axis: int
) -> tuple[float, list[Tensor]]:
    """Four-way CP's squared loss and its gradient, written out by hand, in blocks of cells.

    Labels run along `axis` of the factors: gathers of short rows can be the slower way.
    """
    factors = [factor.movedim(0, axis).contiguous() for factor in factors]
    gradients, sums = [torch.zeros_like(factor) for factor in factors], []
    for at, values in zip(cells.split(rows, dim=1), x.split(rows), strict=True):
        a, b, c, d = (f.index_select(axis, labels) for f, labels in zip(factors, at, strict=True))
        left, right = a * b, c * d
        errors = (left * right).sum(1 - axis) - values
        sums.append(errors @ errors)
        left *= errors.unsqueeze(1 - axis)
        right *= errors.unsqueeze(1 - axis)
        terms = b.mul_(right), a.mul_(right), d.mul_(left), c.mul_(left)
        for gradient, labels, term in zip(gradients, at, terms, strict=True):
            gradient.index_add_(axis, labels, term, alpha=2)
    return float(torch.stack(sums).double().sum()), [g.movedim(axis, 0) for g in gradients]


def complex_epoch(
    cells: Tensor, shape: Sequence[int], rank: int, batch: int, penalty: float, mixed: bool = False
) -> Callable[[], None]:
    """ComplEx with reciprocals, N3, the full softmax and AdaGrad. `batch` counts facts.

    With `mixed`, the scores are in bfloat16, which has 8 bits where TF32 has 11.
    """
    facts = torch.cat([cells, cells.flip(0)], dim=1).T.contiguous()
    facts[cells.shape[1] :, 1] += shape[1]
    # A few entities that are never true keep the rows of scores aligned.
    entities, relations = (
        (1e-3 * torch.randn(count, 2 * rank, device=cells.device)).requires_grad_()
        for count in (shape[0] + -shape[0] % 16, 2 * shape[1])
    )

    def epoch() -> None:
        for some in facts[torch.randperm(len(facts), device=cells.device)].split(2 * batch):
            heads, tails = embedding(some[:, ::2].T, entities)
            links = embedding(some[:, 1], relations)
            with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
                loss = cross_entropy(product(heads, links) @ entities.T, some[:, 2])
            loss = loss + n3(torch.cat([heads, links, tails])) * (penalty / len(some))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    try:
        optimizer = torch.optim.Adagrad([entities, relations], lr=0.1, fused=True)
        epoch()
    except RuntimeError:  # Older versions fuse AdaGrad on the CPU alone.
        optimizer = torch.optim.Adagrad([entities, relations], lr=0.1, foreach=True)
    return epoch
