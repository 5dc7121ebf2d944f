"""ComplEx in PyKEEN: every candidate scored, cross-entropy, inverse triples and Adagrad."""

from functools import partial

import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from exact import Problem
from peers.common import Figures, serve, split_triples
from timing import once


def run(problem: Problem, *, rank: int, epochs: int, decay: float, seed: int) -> Figures:
    train, valid, test = map(torch.from_numpy, split_triples(problem))
    facts = CoreTriplesFactory(train, *problem.shape[:2], create_inverse_triples=True)
    torch.set_flush_denormal(True)
    start = partial(torch.nn.init.normal_, std=0.1)
    model = ComplEx(
        triples_factory=facts,
        embedding_dim=rank,
        loss="crossentropy",
        regularizer="no",
        regularizer_kwargs={"weight": 0.0},
        entity_initializer=start,
        relation_initializer=start,
        random_seed=seed,
    )
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=facts,
        optimizer="Adagrad",
        optimizer_kwargs={"lr": 0.3, "weight_decay": decay},
        automatic_memory_optimization=False,
    )
    quiet = {"batch_size": 256, "use_tqdm": False}
    seconds, _ = once(lambda: loop.train(facts, num_epochs=epochs, pin_memory=False, **quiet))
    evaluator = RankBasedEvaluator(filtered=True)
    ranking_seconds, ranks = once(
        lambda: evaluator.evaluate(model, test, additional_filter_triples=[train, valid], **quiet)
    )
    mrr = ranks.get_metric("both.realistic.inverse_harmonic_mean_rank")
    return {"seconds": seconds, "ranking_seconds": ranking_seconds, "mrr": mrr}


if __name__ == "__main__":
    serve("pykeen", run)
