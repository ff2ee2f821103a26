"""The functions of `graphkiln.ops` that a tensor's own operators and methods stand for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln._spec import TensorSpec, element_type, shapes_fit
from graphkiln._tracing import nest
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, alike, binary, dtype_of, op, unary
from graphkiln._tracing.operands.operand import Operand
from graphkiln.ir.types import BOOL, C64, F32, F64, STRING

negative = unary("Neg")
subtract, multiply, pow, floordiv, floormod = map(binary, ("Sub", "Mul", "Pow", "FloorDiv", "FloorMod"))
equal, not_equal, less, less_equal = map(binary, ("Equal", "NotEqual", "Less", "LessEqual"))
greater, greater_equal = map(binary, ("Greater", "GreaterEqual"))


@op
def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None) -> Tensor:
    wanted = dtype if dtype is not None else dtype_hint
    tensor = as_tensor(value, None if wanted is None else element_type(wanted))
    if dtype is not None and dtype_of(tensor) != element_type(dtype):
        raise misuse(
            f"a tensor of dtype {tensor.dtype} cannot be taken as {element_type(dtype).numpy}; use gk.ops.cast"
        )
    return tensor


@op
def identity(input: Any) -> Any:
    """Of a tensor, or of each one in a dict, a sparse tensor or the like."""
    if isinstance(input, list | tuple) or input is None:
        return apply("Identity", input)
    return nest.map_leaves(lambda x: apply("Identity", x), input)


@op
def cast(x: Tensor, dtype: Any) -> Tensor:
    x = as_tensor(x)
    return x if isinstance(x, Operand) and dtype_of(x) == element_type(dtype) else apply("Cast", x, DstT=dtype)


@op
def ensure_shape(x: Tensor, shape: Sequence[int | None] | None) -> Tensor:
    """`x`, with what `shape` says added to what is known of it. A call fails if that turns out to be wrong."""
    x, wanted = as_tensor(x), TensorSpec(shape).shape
    if not shapes_fit(x.shape, wanted):
        raise misuse(f"Shape of tensor {x.shape} is not compatible with expected shape {wanted}")
    return x if wanted is None or x.shape == wanted else apply("EnsureShape", x, shape=wanted)


@op
def add(x: Tensor, y: Tensor) -> Tensor:
    x, y = alike(x, y)
    return apply("Add" if dtype_of(x) == STRING else "AddV2", x, y)


@op
def divide(x: Tensor, y: Tensor) -> Tensor:
    """Python's `/`: integers become float32 if they have up to 16 bits, and otherwise float64."""
    x, y = alike(x, y)
    if dtype_of(x).is_integer and x.dtype == y.dtype:
        x, y = (cast(value, F32 if dtype_of(value).size <= 2 else F64) for value in (x, y))
    return apply("RealDiv", x, y)


def _on_bits(logical: str, bitwise: str) -> Callable[..., Any]:
    def function(x: Tensor, y: Tensor) -> Tensor:
        x, y = alike(x, y)
        return apply(logical if dtype_of(x) == BOOL else bitwise, x, y)

    return op(function)


bitwise_and, bitwise_or = _on_bits("LogicalAnd", "BitwiseAnd"), _on_bits("LogicalOr", "BitwiseOr")
bitwise_xor = _on_bits("NotEqual", "BitwiseXor")


@op
def invert(x: Tensor) -> Tensor:
    x = as_tensor(x)
    return apply("LogicalNot" if dtype_of(x) == BOOL else "Invert", x)


def of_complex(op_type: str, x: Tensor, of_real: Callable[[Tensor], Tensor]) -> Tensor:
    x = as_tensor(x)
    return apply(op_type, x, Tout=F32 if dtype_of(x) == C64 else F64) if dtype_of(x).kind == "c" else of_real(x)


@op
def abs(x: Tensor) -> Tensor:
    return of_complex("ComplexAbs", x, functools.partial(apply, "Abs"))


@op
def conj(x: Tensor) -> Tensor:
    x = as_tensor(x)
    return apply("Conj" if dtype_of(x).kind == "c" else "Identity", x)


@op
def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Tensor:
    """Matrices, or batches of them that broadcast. The hints of sparsity are ignored."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise misuse("Only one of transpose and adjoint can be True for an operand")
    a, b = alike(a, b)
    flips = transpose_a or adjoint_a, transpose_b or adjoint_b
    is_plain = all(x.shape is not None and len(x.shape) == 2 for x in (a, b))
    if dtype_of(a).kind == "c":  # MatMul transposes, and BatchMatMul takes the adjoint
        conjugates = (adjoint_a, adjoint_b) if is_plain else (transpose_a, transpose_b)
        a, b = (conj(x) if flag else x for x, flag in zip((a, b), conjugates))
    if is_plain:
        return apply("MatMul", a, b, transpose_a=flips[0], transpose_b=flips[1])
    return apply("BatchMatMulV2", a, b, adj_x=flips[0], adj_y=flips[1])
