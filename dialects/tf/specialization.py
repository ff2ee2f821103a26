"""Copies of functions, made for what is known of their arguments."""

from __future__ import annotations

from collections.abc import Mapping

from graphkiln.dialects.tf.dtypes import as_declared
from graphkiln.dialects.tf.kinds import tf_kind
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Operation
from graphkiln.ir.types import TensorType, dtype_of


def bind_arguments(function: Function, sources: Mapping[int, Operation]) -> Function:
    """A copy of `function` without the arguments at these positions. Each is computed by a copy of its source."""
    copy = function.clone()
    body = copy.body
    for position, source in sources.items():
        argument, bound = body.arguments[position], body.insert(source.clone({}), body.first).result
        bound.type = as_declared(bound.type, argument.type)
        argument.replace_uses(bound)
    body.arguments = [argument for argument in body.arguments if argument.index not in sources]
    for index, argument in enumerate(body.arguments):
        argument.index = index
    return copy


def constant_op(array: Array) -> Operation:
    """A `tf.Const` that is in no region yet."""
    return Operation(tf_kind("Const"), (), [TensorType(array.shape, dtype_of(array.dtype))], {"value": array})
