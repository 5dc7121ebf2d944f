"""Where the labels of an ordered domain lie."""

from functools import lru_cache

import numpy as np

from latentdb.readers.text.column import strings
from latentdb.readers.text.dates import Times, mixed_times
from latentdb.readers.text.numbers import plain_numbers
from latentdb.tables import Domain, Floats, Ints


def dates_of(domain: Domain) -> Times:
    return mixed_times(strings(domain.labels), domain.leading)


def positions(domain: Domain) -> Floats:
    """Numbers as they are, and dates as ticks of a clock."""
    if domain.order == "number":
        return plain_numbers(strings(domain.labels))
    return dates_of(domain).astype(np.int64).astype(float)


@lru_cache(4)
def label_ranks(domain: Domain) -> Ints:
    """Each label's rank: by its value if it has one, and else as text."""
    try:
        values = positions(domain) if domain.order else domain.labels.astype(float)
    except ValueError:
        values = domain.labels.astype(str)
    return values.argsort(kind="stable").argsort()
