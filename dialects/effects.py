"""What running an operation may do besides computing its results."""

from __future__ import annotations

import enum


class Effect(enum.Flag):
    """`effects in allowed` asks whether an operation does nothing but what is allowed."""

    NONE = 0
    READS_VARIABLE = enum.auto()
    WRITES_VARIABLE = enum.auto()
    READS = enum.auto()
    """State other than a variable's value, such as a table."""
    WRITES = enum.auto()
    """Any state, files and the console included. It is assumed of whatever is not known to do less."""
    RANDOM = enum.auto()
    """Advances a random generator of its own."""
    CHECKS = enum.auto()
    """Is there to raise an error."""
    LOCAL = enum.auto()
    """Uses state that ends with the call, such as a TensorArray."""
    BATCHES = enum.auto()
    """Waits for other calls, and shares its work with them."""
    CALLS_PYTHON = enum.auto()
