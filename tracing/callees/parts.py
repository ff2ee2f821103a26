"""Traces the Python functions that an op calls: branches, the parts of a loop, the body of a map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln._tracing import nest
from graphkiln._tracing.callees.traced import Traced
from graphkiln._tracing.concrete import traced_results
from graphkiln._tracing.scopes import current_trace
from graphkiln._tracing.trace import Tensor, Trace
from graphkiln.ir.core import Value
from graphkiln.ir.types import TensorType


def trace_part(
    function: Callable[..., Any],
    role: str,
    types: Sequence[TensorType] = (),
    like: Sequence[Tensor] = (),
) -> tuple[Traced, nest.Structure]:
    """`function` takes a tensor of each type. `like` are the outer tensors that it will first be given."""
    trace = Trace(role, is_part=True)
    outers: Sequence[Tensor | None] = like or [None for _ in types]
    with trace.active():
        arguments = [trace.argument(type_, outer) for type_, outer in zip(types, outers)]
        results, structure = traced_results(function(*arguments), role)
        return trace.finish(results), structure


def shared_captures(parts: Sequence[Traced]) -> list[Value]:
    """Have all parts take whatever any of them captures, and give those values in the current trace."""
    captures = list({id(x): x for part in parts for x in part.captures}.values())
    for part in parts:
        part.take_also(captures)
    return list(map(current_trace().value_of, captures))
