"""What code compiled for profiling records, in the words that `Context.CYCLES` points to.

The first word counts the events. The events follow, with a spare one that takes those past the limit, and then the
counters of each call site.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.location import Location

MOST_EVENTS = 1 << 16
EVENT_WORDS, SITE_WORDS = 3, 4
COUNTERS_START = 1 + (MOST_EVENTS + 1) * EVENT_WORDS


class KernelTotals(NamedTuple):
    name: str
    location: Location
    cycles: int
    calls: int
    flops: int
    bytes: int


class Event(NamedTuple):
    """One kernel call, with the clock before and after it."""

    site: int
    started: int
    ended: int


class Profile(NamedTuple):
    kernels: list[KernelTotals]
    events: list[Event]


def new_record(site_count: int) -> Array:
    return np.zeros(COUNTERS_START + site_count * SITE_WORDS if site_count else 0, np.int64)


def read_profile(sites: Sequence[tuple[str, Location]], records: Iterable[Array]) -> Profile:
    totals, events = np.zeros((len(sites), SITE_WORDS), np.int64), []
    for record in records if sites else ():
        totals += record[COUNTERS_START:].reshape(totals.shape)
        events += [Event(*row) for row in record[1:COUNTERS_START].reshape(-1, EVENT_WORDS)[: record[0]].tolist()]
    return Profile([KernelTotals(*site, *row) for site, row in zip(sites, totals.tolist())], events)
