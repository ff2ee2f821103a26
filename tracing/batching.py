"""`graphkiln.batch_function`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec
from graphkiln._tracing import nest
from graphkiln._tracing.callees.parts import shared_captures, trace_part
from graphkiln._tracing.callees.traced import unique_name
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.function import Function, name_of
from graphkiln._tracing.scopes import current_trace, state
from graphkiln._tracing.signature import is_tensor
from graphkiln.dialects.batch import with_any_rows
from graphkiln.dialects.tf.assembly import new_op
from graphkiln.runtime.batching.scheduler import QueueOptions


def batch_function(
    num_batch_threads: int,
    max_batch_size: int,
    batch_timeout_micros: int,
    allowed_batch_sizes: Sequence[int] | None = None,
    max_enqueued_batches: int = 10,
    autograph: bool = True,
    enable_large_batch_splitting: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator that joins the rows of concurrent calls, runs the function once on them, and shares out its results.

    The function takes tensors by position, and each of its results has one row for each row of theirs.
    """
    sizes = tuple(allowed_batch_sizes or ())
    queue = QueueOptions(
        max_batch_size, batch_timeout_micros, max_enqueued_batches, sizes, enable_large_batch_splitting
    )
    if problem := "num_batch_threads must be positive" if num_batch_threads < 1 else queue.problem(can_split=True):
        raise misuse(problem)
    options = {
        "num_batch_threads": num_batch_threads,
        "max_batch_size": max_batch_size,
        "batch_timeout_micros": batch_timeout_micros,
        "allowed_batch_sizes": sizes,
        "max_enqueued_batches": max_enqueued_batches,
        "enable_large_batch_splitting": enable_large_batch_splitting,
    }

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        attrs = options | {"shared_name": unique_name(name_of(function))}
        compiled = Function(functools.wraps(function)(lambda *args: _enqueue(function, attrs, args)))
        by_rows: dict[Any, Callable[..., Any]] = {}

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if not args or not all(is_tensor(x) and x.shape != () for x in args):
                found = [getattr(x, "shape", type(x).__name__) for x in args]
                raise misuse(
                    f"All arguments to functions decorated with `batch_function` must be tensors with rows, got {found}"
                )
            if state.trace is not None:
                return _enqueue(function, attrs, args)
            key = tuple([(x.dtype, x.shape[1:]) for x in args])
            if key not in by_rows:
                by_rows[key] = compiled.get_concrete_function(*(TensorSpec([None, *row], dtype) for dtype, row in key))
            return by_rows[key](*args)

        return call

    return decorate


def _enqueue(function: Callable[..., Any], attrs: dict[str, Any], args: Sequence[Any]) -> Any:
    trace, tensors = current_trace(), list(map(as_tensor, args))
    part, structure = trace_part(function, "batch", [with_any_rows(x._value.tensor_type) for x in tensors])
    inputs = [list(map(trace.value_of, tensors)), shared_captures([part])]
    types = tuple(type_.dtype for type_ in part.result_types)
    results = trace.add(new_op("BatchFunction", inputs, attrs | {"f": trace.refer_to(part), "Tout": types}))
    results = [_with_row_shape(y, type_.shape, tensors[0]) for y, type_ in zip(results, part.result_types)]
    return nest.rebuild(structure, results)


def _with_row_shape(y: Any, shape: Any, first: Any) -> Any:
    """BatchFunction's own results have no known rank."""
    if not shape or not all(isinstance(extent, int) for extent in shape[1:]):
        return y
    rows = apply("Slice", apply("Shape", first), [0], [1])
    return apply("Reshape", y, apply("ConcatV2", [rows, np.array(shape[1:], np.int32)], 0))
