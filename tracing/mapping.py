"""`graphkiln.vectorized_map`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphkiln._tracing import nest
from graphkiln._tracing.callees.parts import shared_captures, trace_part
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.function import Function
from graphkiln._tracing.scopes import state
from graphkiln.dialects.gk import MAP
from graphkiln.ir.core import Operation
from graphkiln.ir.types import TensorType


def vectorized_map(fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """`fn` of each row of `elems`, stacked, but computed for all rows at once. Both may be structures of tensors.

    A tensor with one row stands for that row in every place. What cannot be vectorised runs in a compiled loop;
    `fallback_to_while_loop` and `warn` are taken for TensorFlow's sake.
    """
    leaves, structure = nest.flatten(elems)
    if (trace := state.trace) is None:
        return Function(lambda elems: vectorized_map(fn, elems))(nest.rebuild(structure, map(as_tensor, leaves)))
    tensors = list(map(as_tensor, leaves))
    if not tensors or not all(x.shape for x in tensors):
        shapes = [x.shape for x in tensors]
        raise misuse(
            f"elems must be tensors of known rank that have rows, got shapes {shapes}; see gk.ops.ensure_shape"
        )
    mapped = [x for x in tensors if x.shape[0] != 1] or tensors
    shared = {id(x): apply("Squeeze", x, squeeze_dims=[0]) for x in tensors if not any(x is y for y in mapped)}

    def body(*rows: Any) -> Any:
        rest = iter(rows)
        return fn(nest.rebuild(structure, [shared[id(x)] if id(x) in shared else next(rest) for x in tensors]))

    part, result_structure = trace_part(body, "map", [TensorType(x._value.shape[1:], x._value.dtype) for x in mapped])
    if any(type_.shape is None for type_ in part.result_types):
        raise misuse("the function that is mapped must give tensors of known rank; say it with gk.ops.ensure_shape")
    operands = [*map(trace.value_of, mapped), *shared_captures([part])]
    types = [TensorType(None, type_.dtype) for type_ in part.result_types]
    op = Operation(MAP, operands, types, {"body": trace.refer_to(part), "rows": len(mapped)})
    return nest.rebuild(result_structure, trace.add(op))
