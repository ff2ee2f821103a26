"""Ops that make tensors, convert them, or tell their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln._spec import element_type
from graphkiln._tracing.conversion import as_array, natural_dtype
from graphkiln._tracing.dispatch import apply, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.basic_ops import cast, convert_to_tensor, ensure_shape, identity
from graphkiln._tracing.operands.common import Tensor, alike, dtype_of, op
from graphkiln._tracing.operands.operand import Operand
from graphkiln.ir.types import BOOL, F32, I32, STRING

__all__ = [
    "bitcast",
    "broadcast_dynamic_shape",
    "cast",
    "constant",
    "convert_to_tensor",
    "ensure_shape",
    "eye",
    "fill",
    "get_static_value",
    "identity",
    "is_tensor",
    "linspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "range",
    "rank",
    "sequence_mask",
    "shape",
    "size",
    "zeros",
    "zeros_like",
]  # fmt: skip


@op
def constant(value: Any, dtype: Any = None, shape: Sequence[int] | None = None) -> Tensor:
    array = as_array(value, None if dtype is None else element_type(dtype))
    if shape is not None:
        if array.size not in (1, np.prod(shape)):
            raise misuse(f"{array.size} values do not fill the shape {list(shape)}")
        array = np.broadcast_to(array.reshape(()), shape) if array.size == 1 else array.reshape(shape)
    return as_tensor(array.copy())


def is_tensor(x: Any) -> bool:
    """True for an array too, since that is what ops give outside a trace."""
    return isinstance(x, Operand | np.ndarray | np.generic | SparseTensor | RaggedTensor)


def get_static_value(tensor: Tensor) -> Any:
    """Its elements if they are known while tracing, or else None."""
    known = known_value(tensor)
    return None if known is None else known.copy()[()]


@op
def broadcast_dynamic_shape(shape_x: Tensor, shape_y: Tensor) -> Tensor:
    return apply("BroadcastArgs", shape_x, shape_y)


@op
def bitcast(input: Tensor, type: Any) -> Tensor:
    return apply("Bitcast", input, type=type)


@op
def shape(input: Tensor, out_type: Any = np.int32) -> Tensor:
    return apply("Shape", input, out_type=out_type)


@op
def size(input: Tensor, out_type: Any = np.int32) -> Tensor:
    return apply("Size", input, out_type=out_type)


@op
def rank(input: Tensor) -> Tensor:
    return apply("Rank", input)


@op
def fill(dims: Tensor, value: Tensor) -> Tensor:
    return apply("Fill", as_sizes(dims), value)


def as_sizes(sizes: Any) -> Tensor:
    if isinstance(sizes, list | tuple) and any(extent is None for extent in sizes):
        raise misuse(
            f"the shape {tuple(sizes)} is not fully known while tracing; use gk.ops.shape(x) in place of x.shape"
        )
    vector = as_tensor(sizes, I32) if isinstance(sizes, list | tuple) else as_tensor(sizes)
    return apply("Reshape", vector, [1]) if vector.shape == () else vector


@op
def zeros(shape: Tensor, dtype: Any = np.float32) -> Tensor:
    return fill(shape, np.full((), b"" if element_type(dtype) == STRING else 0, element_type(dtype).numpy))


@op
def ones(shape: Tensor, dtype: Any = np.float32) -> Tensor:
    return fill(shape, np.ones((), element_type(dtype).numpy))


@op
def zeros_like(input: Tensor, dtype: Any = None) -> Tensor:
    return apply("ZerosLike", input) if dtype is None else zeros(shape(input), dtype)


@op
def ones_like(input: Tensor, dtype: Any = None) -> Tensor:
    return apply("OnesLike", input) if dtype is None else ones(shape(input), dtype)


@op
def range(start: Tensor, limit: Tensor = None, delta: Tensor = 1, dtype: Any = None) -> Tensor:
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    order = ["i32", "i64", "f16", "bf16", "f32", "f64"]
    widest = max(map(natural_dtype, bounds), key=lambda found: order.index(found.name) if found.name in order else 0)
    chosen = widest if dtype is None else element_type(dtype)
    return apply("Range", *(cast(x, chosen) if isinstance(x, Operand) else np.asarray(x, chosen.numpy) for x in bounds))


@op
def linspace(start: Tensor, stop: Tensor, num: Tensor, axis: int = 0) -> Tensor:
    start, stop = alike(start, stop)
    if dtype_of(start).is_integer:
        start, stop = cast(start, np.float64), cast(stop, np.float64)
    if start.shape == stop.shape == ():
        return apply("LinSpace", start, stop, num)
    span = apply("ExpandDims", stop - start, axis)
    weights = apply("LinSpace", as_tensor(0, dtype_of(start)), 1, num)
    weights = apply("Reshape", weights, [-1, *[1] * (len(span.shape) - 1 - axis % len(span.shape))])
    return apply("ExpandDims", apply("BroadcastTo", start, shape(stop - start)), axis) + span * weights


@op
def eye(num_rows: Tensor, num_columns: Tensor = None, batch_shape: Tensor = None, dtype: Any = np.float32) -> Tensor:
    columns = range(num_rows if num_columns is None else num_columns)
    matrix = cast(apply("Equal", apply("ExpandDims", range(num_rows), 1), columns), dtype)
    return (
        matrix
        if batch_shape is None
        else apply("BroadcastTo", matrix, apply("ConcatV2", [as_sizes(batch_shape), shape(matrix)], 0))
    )


@op
def one_hot(
    indices: Tensor,
    depth: Tensor,
    on_value: Tensor = None,
    off_value: Tensor = None,
    axis: int | None = None,
    dtype: Any = None,
) -> Tensor:
    given = [value for value in (on_value, off_value) if value is not None]
    chosen = element_type(dtype) if dtype is not None else natural_dtype(given[0]) if given else F32
    on, off = (
        np.asarray(n, chosen.numpy) if x is None else as_tensor(x, chosen) for x, n in ((on_value, 1), (off_value, 0))
    )
    return apply("OneHot", indices, depth, on, off, axis=axis)


@op
def sequence_mask(lengths: Tensor, maxlen: Tensor = None, dtype: Any = BOOL) -> Tensor:
    lengths = as_tensor(lengths)
    longest = apply("Maximum", apply("Max", apply("Reshape", lengths, [-1]), 0), 0) if maxlen is None else maxlen
    return cast(apply("Less", range(longest, dtype=lengths.dtype), apply("ExpandDims", lengths, -1)), dtype)


@op
def meshgrid(*args: Tensor, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise misuse(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = [1 - n if indexing == "xy" and n < 2 <= len(args) else n for n, _ in enumerate(args)]
    lines = [apply("Reshape", x, [-1 if other == axis else 1 for other in sorted(axes)]) for x, axis in zip(args, axes)]
    sizes = [size(args[position]) for position in axes]
    return [apply("BroadcastTo", line, sizes) for line in lines]
