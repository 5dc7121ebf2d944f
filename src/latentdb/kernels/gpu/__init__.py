"""The hot loops, for PyTorch tensors. `cpu` says what each computes."""

from latentdb.kernels.gpu.draws import Random, draw_cells
from latentdb.kernels.gpu.formulas import complex_cubes, complex_product, elementwise, losses
from latentdb.kernels.gpu.graphs import Replayed
from latentdb.kernels.gpu.groups import add_grouped_outer, grouped_product
from latentdb.kernels.gpu.rows import (
    WIDEST_LISTED,
    add_products,
    descend_rows,
    listed,
    products,
    sum_products,
)
from latentdb.kernels.gpu.softmax import halved_softmax, softmax, worth_halving
from latentdb.kernels.gpu.tiles import tf32, tiles

__all__ = [
    "WIDEST_LISTED",
    "Random",
    "Replayed",
    "add_grouped_outer",
    "add_products",
    "complex_cubes",
    "complex_product",
    "descend_rows",
    "draw_cells",
    "elementwise",
    "grouped_product",
    "halved_softmax",
    "listed",
    "losses",
    "products",
    "softmax",
    "sum_products",
    "tf32",
    "tiles",
    "worth_halving",
]
