"""Runs single ops on arrays. Each is compiled once for its attributes, dtypes and ranks, and then serves every size."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from graphkiln._driver import Compiler
from graphkiln._options import Options
from graphkiln._spec import UsageError, element_type
from graphkiln._tracing.errors import user_location
from graphkiln._tracing.running.resources import SharedResources
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.assembly import new_op, required_signature
from graphkiln.ir.attributes import Array, Attributes
from graphkiln.ir.core import Function, Module, Operation, Region
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType
from graphkiln.runtime.locks import freed_in_child

_MOST_KERNELS = 2048
_WITH_FILTERS = ("Conv", "DepthwiseConv")
"""These are much faster when they know their filters' shapes and their channels, which seldom vary."""

_kernels: dict[tuple[Any, ...], Callable[..., list[Any]]] = {}
_lock = freed_in_child(threading.RLock())


def run_op(op: tuple[str, Hashable, tuple[int, ...]], attrs: Attributes, arrays: Sequence[Array]) -> list[Array]:
    """`op` is the type, a key for the attributes, and the number of arrays in each input."""
    shapes = [_pattern(op[0], array) for array in arrays]
    key = (op, *shapes, *(array.dtype for array in arrays))
    try:
        return (_kernels.get(key) or _compile(key, op[0], op[2], attrs, arrays, shapes))(*arrays)
    except OpError as error:
        error.location = user_location()._replace(node=op[0], op_type=op[0])
        raise


def _pattern(op_type: str, array: Array) -> tuple[Any, ...]:
    if op_type.startswith(_WITH_FILTERS):
        return array.shape
    return tuple([1 if extent == 1 else DYNAMIC for extent in array.shape])


def _compile(
    key: tuple[Any, ...],
    op_type: str,
    sizes: Sequence[int],
    attrs: Attributes,
    arrays: Sequence[Array],
    shapes: Sequence[Any],
) -> Callable[..., list[Any]]:
    with _lock:
        if key in _kernels:
            return _kernels[key]
        declared = [a.dtype for a, size in zip(required_signature(op_type).inputs, sizes) for _ in range(size)]
        body = Region(
            TensorType(shape, dtype if dtype in (dtypes.RESOURCE, dtypes.VARIANT) else element_type(array.dtype))
            for array, shape, dtype in zip(arrays, shapes, declared)
        )
        rest = iter(body.arguments)
        try:
            op = new_op(
                op_type, [[next(rest) for _ in range(size)] for size in sizes], attrs, Location(op_type, op_type)
            )
        except InvalidArgumentError as error:
            raise UsageError(error.reason) from None
        body.insert(Operation(RETURN, body.insert(op).results))
        run = Compiler(Options(), SharedResources()).compile(Module({"main": Function("main", body)})).executable.run
        if len(_kernels) >= _MOST_KERNELS:
            del _kernels[next(iter(_kernels))]
        _kernels[key] = run
        return run


def forget_random_ops() -> None:
    """Have each seeded op start again from its first number."""
    with _lock:
        for key in [key for key in _kernels if required_signature(key[0][0]).stateful]:
            del _kernels[key]
