"""Where the labels of an ordered domain lie."""

import numpy as np

from latentdb.readers.text.column import strings
from latentdb.readers.text.dates import parse_times
from latentdb.readers.text.numbers import plain_numbers
from latentdb.tables import Domain, Floats


def positions(domain: Domain) -> Floats:
    """Numbers as they are, and dates as ticks of a clock."""
    labels = strings(domain.labels)
    if domain.order == "number":
        return plain_numbers(labels)
    return parse_times(labels).astype(np.int64).astype(float)
