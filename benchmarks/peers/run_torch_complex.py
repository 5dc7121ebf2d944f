"""ComplEx in plain PyTorch: reciprocals, a full softmax, the N3 penalty and fused Adagrad."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

from exact import Problem
from peers.common import Figures, serve, split_triples
from timing import once


def product(heads: Tensor, links: Tensor) -> Tensor:
    """Multiply complex vectors stored as [real | imaginary]."""
    (a, b), (c, d) = heads.chunk(2, dim=1), links.chunk(2, dim=1)
    return torch.cat([a * c - b * d, a * d + b * c], dim=1)


def n3(vectors: Tensor) -> Tensor:
    real, imaginary = vectors.square().chunk(2, dim=1)
    squared = real + imaginary + 1e-30
    return (squared * squared.sqrt()).sum()


@torch.no_grad()
def filtered_mrr(entities: Tensor, relations: Tensor, test: Tensor, known: Tensor) -> float:
    """A tie counts half."""
    answers = defaultdict(list)
    for head, relation, tail in known.tolist():
        answers[head, relation].append(tail)
    ranks = []
    for batch in test.split(256):
        scores = product(entities[batch[:, 0]], relations[batch[:, 1]]) @ entities.T
        target = scores.gather(1, batch[:, 2:])
        for row, (head, relation, _) in zip(scores.numpy(), batch.tolist(), strict=True):
            row[answers[head, relation]] = -torch.inf
        ranks.append(1 + ((scores > target).sum(1) + (scores >= target).sum(1)) / 2)
    return torch.cat(ranks).reciprocal().mean().item()


def run(
    problem: Problem, *, rank: int, epochs: int, penalty: float, batch: int, seed: int
) -> Figures:
    entity_count, relation_count, _ = problem.shape
    train, valid, test = (
        torch.cat([part, part.flip(1) + torch.tensor([0, relation_count, 0])])
        for part in map(torch.from_numpy, split_triples(problem))
    )
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    entities = (1e-3 * torch.randn(entity_count, 2 * rank)).requires_grad_()
    relations = (1e-3 * torch.randn(2 * relation_count, 2 * rank)).requires_grad_()
    optimizer = torch.optim.Adagrad([entities, relations], lr=0.1, fused=True)

    def fit() -> None:
        for _ in range(epochs):
            for facts in train[torch.randperm(len(train))].split(batch):
                heads, tails = embedding(facts[:, [0, 2]].T, entities)
                links = embedding(facts[:, 1], relations)
                loss = cross_entropy(product(heads, links) @ entities.T, facts[:, 2])
                loss = loss + n3(torch.cat([heads, links, tails])) * (penalty / len(facts))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    seconds, _ = once(fit)
    mrr = filtered_mrr(entities, relations, test, torch.cat([train, valid, test]))
    return {"seconds": seconds, "mrr": mrr}


if __name__ == "__main__":
    serve("torch", run)
