"""Feeds from a pandas or Polars frame or an Arrow table, which are known by their attributes alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import InvalidArgumentError

_NAMES_SHOWN = 20


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "__len__") and not isinstance(value, Mapping)


def frame_feeds(frame: Any, ports: Sequence[Port]) -> dict[str, Any]:
    """Each input takes the column of its name. Other columns are left alone."""
    names = list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)
    feeds = {}
    for port in ports:
        found = [name for name in names if name in (port.name, port.name.removesuffix(":0"))]
        if len(found) != 1:
            raise InvalidArgumentError(
                f"the frame must have one column named '{port.name.removesuffix(':0')}', "
                f"but it has {', '.join(map(repr, names[:_NAMES_SHOWN])) or 'none'}"
            )
        column, row = np.asarray(frame[found[0]]), (port.type.shape or ())[1:]
        if column.dtype == object and column.size and isinstance(column.flat[0], list | np.ndarray):
            feeds[port.name] = _nested(column)
        elif column.ndim == 1 and all(extent == 1 for extent in row):
            feeds[port.name] = column.reshape(len(column), *[1] * len(row))
        else:
            feeds[port.name] = column
    return feeds


def _nested(value: Any) -> Any:
    """A column of lists comes as an array of arrays, at each level."""
    return [_nested(item) for item in value] if isinstance(value, np.ndarray) and value.dtype == object else value
