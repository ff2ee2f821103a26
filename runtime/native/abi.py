"""The memory layouts that generated code shares with its callers. Every field is a 64-bit word.

A compiled function is `status entry(context*, Buffer* arguments, Buffer* results)`.
"""

from __future__ import annotations

from enum import IntEnum

ENTRY = "gk_entry"
ALIGNMENT = 64
POLL = -1


class Context(IntEnum):
    """What one call at a time works with."""

    WEIGHTS = 0
    """Points to the address of each constant."""
    ARENA = 1
    SLOTS = 2
    """Points to a `Buffer` for each slot."""
    WORDS = 3
    """Points to the numbers that go with an error or a host call."""
    PARALLEL = 4
    """`void parallel(task, parameters, items, grain, threads)`, with `void task(parameters, begin, end)`."""
    THREADS = 5
    HOST = 6
    """`status host(context, site)`. Long loops call it now and then with the site `POLL`."""
    CANCELLED = 7
    """Loops stop when this is not 0."""
    ARGUMENTS = 8
    RESULTS = 9
    """These two point to buffers that a caller may pass to the entry."""
    NEXT = 10
    """Links idle contexts."""
    CYCLES = 11
    """Points to the counters of `runtime.profile`, in code that was compiled for profiling."""
    SERVE = 12
    """The Python function that `HOST` gives a site to."""
    MOST_BYTES = 13
    """The largest tensor to allocate, before what the arguments' sizes add to that."""


class Buffer(IntEnum):
    """A tensor. For a list, `DATA` points to a `Buffer` for each element and the first extent is their number."""

    DATA = 0
    CAPACITY = 1
    """The bytes at `DATA` that came from `malloc` and belong to this buffer."""
    SIZE = 2
    AXES = 3
    """The rank plus 1, or 0 for a list element that is unset."""
    EXTENTS = 4


BUFFER_WORDS = 16
MAX_RANK = BUFFER_WORDS - Buffer.EXTENTS


class Status(IntEnum):
    OK = 0
    OUT_OF_MEMORY = 1
    CANCELLED = 2
    HOST_ERROR = 3
    """The thread has a Python exception set."""
    PAST_THE_LIMIT = 4
    FIRST_CHECK = 5
    """Check `n` of the program fails with `FIRST_CHECK + n`."""


class Binding(IntEnum):
    """What the CPython entry point needs to know about one program."""

    ENTRY = 0
    IDLE = 1
    ARGUMENT_COUNT = 2
    RESULT_COUNT = 3
    SIGNATURE = 4
    """Points to a `Buffer` for each argument and result: `DATA` is its NumPy dtype, and an unknown extent is -1."""
    ARRAY_TYPE = 5
    NEW_ARRAY = 6
    SET_BASE = 7


class Callback(IntEnum):
    """Positions in the tuple that is the CPython entry point's `self`."""

    BINDING = 0
    GENERAL_RUN = 1
    NEW_CONTEXT = 2
    RAISE = 3
