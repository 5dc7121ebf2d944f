"""Which values are wrong, how probably, and what they should have been."""

from latentdb.cleaning.cells import check_cells
from latentdb.cleaning.rows import Checked, check

__all__ = ["Checked", "check", "check_cells"]
