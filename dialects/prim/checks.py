"""Primitives that stop a call with an error.

A `message` is a tuple of text, dims and shapes, joined when the error is raised. `error` names the class.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import ERRORS_BY_NAME
from graphkiln.ir.kinds import Trait
from graphkiln.ir.types import BOOL, format_shape


def join_message(parts: Iterable[Any]) -> str:
    """The text of a message; a dim that is still symbolic shows as `?`."""
    return "".join(
        part if isinstance(part, str) else format_shape(part) if isinstance(part, tuple) else format_shape([part])[1:-1]
        for part in parts
    )


def _check_dims_type(*, fault: Dim, message: tuple[Any, ...], error: str) -> None:
    require(error in ERRORS_BY_NAME, f"'{error}' is not an error class")


def _check_dims(*, fault: int, message: tuple[Any, ...], error: str) -> None:
    if fault:
        raise ERRORS_BY_NAME[error](join_message(message))


CHECK_DIMS = Primitive("check_dims", _check_dims_type, _check_dims, traits=Trait.NONE)
"""Fails unless the dim `fault` is 0."""


def _check_type(holds: Value, *details: Value, message: tuple[Any, ...], error: str) -> None:
    require(error in ERRORS_BY_NAME, f"'{error}' is not an error class")
    require(holds.dtype == BOOL, f"the condition must be i1, got {holds.dtype}")
    require(all(d.shape == holds.shape and d.dtype.kind in "biuf" for d in details), "details must match the condition")
    require(message.count(None) == len(details), "the message must have a unit for each detail")


def _check(holds: Array, *details: Array, message: tuple[Any, ...], error: str) -> None:
    if not holds.all():
        at = np.unravel_index(holds.argmin(), holds.shape)
        found = iter([str(int(d[at])) if d.dtype.kind in "biu" else f"{float(d[at]):g}" for d in details])
        raise ERRORS_BY_NAME[error](join_message(next(found) if part is None else part for part in message))


CHECK = Primitive("check", _check_type, _check, traits=Trait.NONE)
"""Fails at the first false element of `holds`. Each None in the message is that element of the next detail."""
