"""A model's inputs and outputs, and what a user may say about them: shapes, and values to pin them to."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln.dialects.tf import dtypes
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import STRING, TensorType, fits, format_shape
from graphkiln.runtime.feeds import as_feed

_UNKNOWN_EXTENTS = ("?", "-1", "none", "null")
SPARSE_PARTS = ("indices", "values", "dense_shape")
RAGGED_VALUES = "flat_values"


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    """What its user calls it: a signature's key, or a tensor's name."""
    tensor: str
    """The graph's name for it, as `node:port`."""
    type: TensorType


def ragged_parts(ragged_rank: int) -> tuple[str, ...]:
    """What a ragged tensor's ports are called after its key and a dot. The outermost splits come first."""
    return (RAGGED_VALUES, *(f"row_splits_{level}" for level in range(ragged_rank)))


def find_port(ports: Sequence[Port], name: str, option: str) -> int:
    """The position of the port with this key or tensor name."""
    for names, wanted in (([p.name for p in ports], name), ([p.tensor for p in ports], canonical_name(name))):
        if wanted in names:
            return names.index(wanted)
    known = ", ".join(port.name for port in ports) or "none"
    raise InvalidArgumentError(f"'{name}' in {option} is not among the model's names ({known})")


def parse_extents(text: str) -> list[int | None] | None:
    """From `1,?,3`, `1x224x224x3` or `[None, 3]`. An empty text is a scalar, and `*` is any rank."""
    bare = text.strip().strip("[]()").strip().rstrip(",")
    if bare == "*":
        return None
    items = re.split(r"\s*[,x]\s*|\s+", bare.lower()) if bare else []
    if not all(item in _UNKNOWN_EXTENTS or (item.isdecimal() and len(item) < 19) for item in items):
        raise InvalidArgumentError(f"'{text}' is not a shape; write sizes such as 1,224,224,3, with ? for any size")
    return [None if item in _UNKNOWN_EXTENTS else int(item) for item in items]


def given_shape(name: str, extents: Iterable[Any] | None) -> Shape | None:
    """A shape from extents in which None or -1 is unknown."""
    if extents is None:
        return None
    try:
        sizes = [-1 if extent is None else operator.index(extent) for extent in extents]
    except TypeError:
        sizes = [-2]
    if any(size < -1 for size in sizes):
        raise InvalidArgumentError(f"the shape of '{name}' must be a list of sizes and Nones, got {extents!r}")
    return tuple(DYNAMIC if size < 0 else size for size in sizes)


def pinned_value(name: str, value: Any, type_: TensorType) -> Array:
    """A private copy of `value` as a tensor of this type. Nothing is lost on the way but a float's precision."""
    dtype = type_.dtype
    wrong = InvalidArgumentError(f"the constant '{name}' must be of type {dtypes.python_name(dtype)}, got {value!r}")
    if dtype != STRING and not dtype.is_numeric:
        raise wrong
    try:
        array = as_feed(value, TensorType(None, dtype), name).copy()
    except InvalidArgumentError:
        raise wrong from None
    shape = type_.shape
    if shape is not None and not fits(array.shape, shape):
        raise InvalidArgumentError(
            f"the constant '{name}' must have the shape {format_shape(shape)}, got {format_shape(array.shape)}"
        )
    return array
