"""The columns of the paper's tables: its figures, and where our choice of settings starts."""

from dataclasses import dataclass

from papers_protocol import FILES, Graph, Settings

FULL = ("rescal({e})",)
BIASED = ("rescal({e})", "rescal({e})+bias")
HALF_OR_FULL = ("rescal({half})", "rescal({e})")
ANY_RANK = ("rescal({third})", "rescal({half})", "rescal({most})")
"""For `multinomial`, which ignores the scale of its scores: a penalty cannot restrain it."""
MOST_RANK = 100


@dataclass(frozen=True)
class Column:
    title: str
    paper: tuple[float, float, float]
    """For the data sets in the order of `FILES`."""
    likelihood: str
    models: tuple[str, ...]
    """`e` and `k` are the numbers of entities and relations; the other names are shares of `e`."""
    penalty: float
    """Where the walk starts; 0 for none."""
    iterations: int
    seconds: float | None = None
    """The paper's time for one fit of Kinship."""
    skews: tuple[float, ...] = ()

    def reported(self, graph: Graph) -> float:
        return self.paper[list(FILES).index(graph.name)]

    def starts(self, graph: Graph) -> list[Settings]:
        entities, relations, _ = (min(size, MOST_RANK) for size in graph.table.shape)
        shared = {name: getattr(self, name) for name in ("likelihood", "penalty", "iterations")}
        ranks = {"third": entities // 3, "half": entities // 2, "most": entities * 3 // 4}
        starts = [
            {"model": model.format(e=entities, k=relations, **ranks), **shared}
            for model in self.models
        ]
        return starts + [start | {"skew": skew} for start in starts for skew in self.skews]


BPR = "bpr(anywhere=true, corruptions=32)"
TABLE_1 = (
    Column("RESCAL", (0.843, 0.962, 0.986), "gaussian", FULL, 4, 20, 1.9),
    Column("nnPoiss", (0.710, 0.918, 0.968), "poisson", HALF_OR_FULL, 6, 100, 90),
    Column("nnMulti", (0.704, 0.889, 0.916), "multinomial", ANY_RANK, 0, 200, 90),
    Column("natBern", (0.850, 0.980, 0.986), "bernoulli-logit", BIASED, 2.5, 80, 300),
    Column("natPoiss", (0.847, 0.981, 0.967), "poisson-log", BIASED, 2.5, 80, 300),
    Column("natMulti", (0.659, 0.976, 0.922), "multinomial-log", FULL, 2.5, 80, 300),
    Column("BPR", (0.825, 0.931, 0.971), BPR, HALF_OR_FULL, 1, 20, 108),
)

SMALL = ("rescal({half})+bias",)
TABLE_2 = (
    Column("RESCAL", (0.627, 0.949, 0.795), "gaussian", FULL, 40, 20),
    Column("nnPoiss", (0.616, 0.933, 0.790), "poisson", HALF_OR_FULL, 10, 100),
    Column("nnMulti", (0.609, 0.930, 0.759), "multinomial", ANY_RANK, 0, 200),
    Column("natBin", (0.637, 0.950, 0.806), "binomial(trials={trials})", SMALL, 4, 150),
    Column("natPoiss", (0.632, 0.952, 0.806), "poisson-log", SMALL, 4, 150),
    Column("natMulti", (0.515, 0.951, 0.773), "multinomial-log", ("rescal({half})",), 4, 150),
    Column("RES-P", (0.638, 0.951, 0.806), "gaussian-log1p", FULL, 6, 20),
)

SUM = ("rescal({e})+suns-s({e})+suns-p({k})",)
TABLE_3 = (
    Column("RESCAL2", (0.855, 0.960, 0.979), "gaussian", FULL, 4, 20),
    Column("SUNS-S", (0.761, 0.916, 0.942), "gaussian", ("suns-s({e})",), 4, 20),
    Column("SUNS-P", (0.831, 0.004, 0.293), "gaussian", ("suns-p({k})",), 6, 20),
    Column("Combined", (0.886, 0.968, 0.980), "gaussian", SUM, 4, 15, skews=(9,)),
)
