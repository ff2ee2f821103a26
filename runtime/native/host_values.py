"""Who may change a value that lives on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array


class OwnItems(list[Array | None]):
    """A list that only one slot holds. Whatever else is to keep it gets a tuple."""


def immutable(value: Any) -> Any:
    return tuple(value) if isinstance(value, OwnItems) else value


def unshared(value: Any) -> Any:
    """A host value that its receiver may change. The original may be a constant, or be read again."""
    return value.copy() if isinstance(value, np.ndarray) else immutable(value)
