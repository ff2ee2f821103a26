"""Computes at compile time what is known then: constants, and shape tensors as symbolic values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.movement import GATHER, SCATTER
from graphkiln.dialects.prim.numerics import compact, nonzero_size
from graphkiln.dialects.prim.primitive import Primitive, View
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE, WINDOWS
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Array, Attributes, exprs_in
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, DType, TensorType

LARGEST_SHAPE_TENSOR = 64
_ALWAYS_FOLDED = 1 << 16
_GREATEST_GROWTH = 4
_LONGEST_MULTIPLIED_DIM = 64
_GREATEST_EXTENT = 1 << 32
"""Taken for granted only to tell which 64-bit arithmetic cannot wrap."""


def constant_value(value: Value) -> Array | None:
    """The array that `value` is known to hold. A broadcast constant is a view, not a copy."""
    op = value.op
    if op is not None and op.kind is BROADCAST and value.tensor_type.is_static:
        source = constant_value(op.operands[0])
        return None if source is None else np.broadcast_to(source, op.attrs["shape"])
    array: Array | None = op.attrs["value"] if op is not None and op.kind is CONSTANT else None
    return array


def unbroadcast_constant(value: Value) -> Array | None:
    """A constant that NumPy would broadcast to `value`, whose shape may be symbolic."""
    while broadcast := value.defined_by(BROADCAST):
        value = broadcast.operands[0]
    return constant_value(value)


def unrounded_constant(value: Value) -> Array | None:
    """Like `constant_value`, but sees through the casts of mixed precision to the float32 that they will round."""
    op = value.op
    if op is not None and op.kind is scalars.CAST and op.attrs.get("inserted"):
        return unrounded_constant(op.operands[0])
    if op is not None and op.kind in (BROADCAST, RESHAPE, TRANSPOSE) and value.tensor_type.is_static:
        source = unrounded_constant(op.operands[0])
        return None if source is None or not isinstance(op.kind, View) else op.kind.evaluate(source, **op.attrs)
    return constant_value(value)


def symbolic_value(value: Value) -> Array | None:
    """The elements of a small integer tensor as an object array of dims, if they are known."""
    if op := value.defined_by(DIMS):
        return np.array(op.attrs["values"], object).reshape(op.attrs["shape"])
    array = constant_value(value)
    if array is None or array.dtype.kind not in "biu" or array.size > LARGEST_SHAPE_TENSOR:
        return None
    return (array.astype(np.int64) if array.dtype == bool else array).astype(object)


def fold_constants(
    primitive: Primitive, operands: Sequence[Value], attrs: Attributes, result: TensorType, limit: float
) -> Array | None:
    """The result, when all operands are constants and it is worth storing. It may still need broadcasting."""
    elementwise = isinstance(primitive, scalars.Scalar)
    if primitive in (BROADCAST, CONSTANT) or not (elementwise or result.is_static) or any(exprs_in(attrs)):
        return None
    arrays = []
    for operand in operands:
        array = unbroadcast_constant(operand) if elementwise else constant_value(operand)
        if array is None:
            return None
        arrays.append(array)
    shape = np.broadcast_shapes(*(a.shape for a in arrays)) if elementwise else result.dims()
    size = math.prod(extent for extent in shape if isinstance(extent, int))
    stored = sum(compact(array).size for array in arrays)
    if attrs.get("inserted") and stored > 1:  # left to `fold-casts`, so that weights are scaled before they round
        return None
    free = isinstance(primitive, View) and primitive not in (RESHAPE, WINDOWS)
    work = max(map(nonzero_size, (shape, *(array.shape for array in arrays))))
    if not free and work > min(limit, _ALWAYS_FOLDED + _GREATEST_GROWTH * stored):
        return None
    is_view = primitive in (SLICE, TRANSPOSE) or (primitive is RESHAPE and arrays[0].flags.c_contiguous)
    if not is_view and size > LARGEST_SHAPE_TENSOR and not limits.may_make_constant(size * result.dtype.numpy.itemsize):
        return None
    return np.asarray(primitive.evaluate(*arrays, **attrs), result.dtype.numpy)


def fold_symbolic(
    primitive: Primitive, operands: Sequence[Value], attrs: Attributes, result: TensorType
) -> Array | None:
    """The result as an object array of dims, when it is a small integer tensor that follows from shapes."""
    size = math.prod(extent for extent in result.dims() if isinstance(extent, int))
    if result.dtype.kind not in "bi" or not result.is_static or size > LARGEST_SHAPE_TENSOR or any(exprs_in(attrs)):
        return None
    arrays = [symbolic_value(operand) for operand in operands]
    if not arrays or any(array is None for array in arrays):
        return None
    if primitive in (GATHER, SCATTER) and constant_value(operands[1]) is None:
        return None
    if result.dtype != BOOL and result.dtype.size < 4:  # real extents would wrap all the time
        return None
    elements = [element for array in arrays if array is not None for element in array.flat]
    computes = isinstance(primitive, scalars.Scalar) or primitive is REDUCE
    if computes and not all(map(_is_short, elements)):
        return None
    if primitive is scalars.FLOOR_MOD and any(map(_is_scrambled, elements)):
        return None
    if primitive is scalars.CAST:
        if result.dtype == BOOL or result.dtype.size >= operands[0].dtype.size:
            return None if result.dtype == BOOL else arrays[0]
        folded = arrays[0]
    else:
        rule = _ON_FLAGS.get(primitive) if result.dtype == BOOL and primitive in _ON_FLAGS else primitive.symbolic
        folded = None if rule is None else rule(*arrays, **attrs)
    if folded is not None and result.dtype != BOOL and primitive in _MAY_OVERFLOW:
        folded = scalars.on_each(lambda dim: wrapped(dim, result.dtype), folded)
    return None if folded is None else np.asarray(folded, object)


def wrapped(dim: dims.Dim, dtype: DType) -> dims.Dim:
    """What a tensor of signed integers holds in the place of `dim`."""
    if dtype.size == 8:
        terms = dims.terms_of(dim).items()
        if sum(abs(factor) * math.prod(map(_magnitude, term)) for term, factor in terms) < 1 << 63:
            return dim
    return dims.wrap(dim, 8 * dtype.size)


def _magnitude(atom: dims.Atom) -> float:
    low, high = atom.bounds
    return max(-low, _GREATEST_EXTENT if high == math.inf else high)


def _is_scrambled(dim: dims.Dim) -> bool:
    """A remainder of a product is how a hash ends. It is left to run time, where no size is assumed to fit."""
    sums = (dims.terms_of(atom.arguments[0]) for atom in dims.atoms_of(dim) if dims.is_wrap(atom))
    return any(len(term) > 1 or (term and abs(factor) > 1) for terms in sums for term, factor in terms.items())


def _is_short(dim: dims.Dim) -> bool:
    return not isinstance(dim, dims.Expr) or dims.length_of(dim) <= _LONGEST_MULTIPLIED_DIM


_MAY_OVERFLOW = (scalars.ADD, scalars.SUB, scalars.MUL, scalars.NEG, scalars.ABS, scalars.CAST, REDUCE)
_ON_FLAGS: dict[Primitive, Callable[..., Any]] = {
    scalars.AND: np.multiply,
    scalars.OR: lambda a, b: a + b - a * b,
    scalars.NOT: lambda a: 1 - a,
}
