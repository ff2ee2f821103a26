"""Constants, placeholders, ops that pass values on, assertions and callbacks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.idioms import flattened, take
from graphkiln.dialects.prim.shape_builder import MessagePart
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.gradients import (
    Gradient,
    GradientBuilder,
    Gradients,
    NoDerivativeError,
    gradient_of,
)
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import shapes_of
from graphkiln.dialects.tf.ops.common import as_scalar, with_partial_shape
from graphkiln.ir.attributes import Array, OpaqueTensor, PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import DType, TensorType

_MOST_SHOWN = 1000


@lowers("Const", "HostConst")
def const(b: TfBuilder, *, value: Array | OpaqueTensor) -> Value:
    declared = dtypes.element_of(b.op.results[0].type)
    if isinstance(value, np.ndarray) and value.dtype != declared.numpy:
        raise InvalidArgumentError(
            f"Type mismatch between value ({value.dtype}) and dtype ({dtypes.tf_name(declared)})"
        )
    if isinstance(value, OpaqueTensor):
        raise UnimplementedError(f"constants of type {dtypes.tf_name(value.dtype)} are not supported")
    return b.constant(value)


@lowers("Placeholder", "PlaceholderV2")
def placeholder(b: TfBuilder, *, dtype: DType) -> Value:
    """A placeholder that is fed has become an argument, so this one was not."""
    raise InvalidArgumentError(
        f"You must feed a value for placeholder tensor '{b.location.node}' with dtype {dtypes.tf_name(dtype)}"
    )


@shapes_of("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "Variable", "VariableV2", "TemporaryVariable")
def _declared_shape(b: TfBuilder, *operands: Value, shape: PartialShape) -> PartialShape:
    return shape


@lowers("Identity", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy", "GuaranteeConst")
@lowers("PlaceholderWithDefault", "DebugGradientIdentity", "RefIdentity")
def identity(b: TfBuilder, x: Value) -> Value:
    return x


@gradient_of("StopGradient")
def _stop_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return []


@gradient_of("PreventGradient")
def _prevent_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    raise NoDerivativeError(f"Gradient explicitly disabled. Reason: {g.options['message']}")


@lowers("IdentityN")
def identity_n(b: TfBuilder, values: list[Value]) -> list[Value]:
    return values


@lowers("NoOp", "ControlTrigger")
def no_op(b: TfBuilder) -> None:
    """Its control edges have already decided the order of the other ops."""


@lowers("EnsureShape")
def ensure_shape(b: TfBuilder, x: Value, *, shape: PartialShape) -> Value:
    return with_partial_shape(b, x, shape)


@lowers("Assert")
def assert_(b: TfBuilder, condition: Value, data: list[Value], *, summarize: int) -> None:
    parts = [part for value in data for part in (" [", *_summary(b, value, summarize), "]")]
    b.check(as_scalar(b, condition, "condition"), "assertion failed:", *parts)


def _summary(b: TfBuilder, x: Value, limit: int) -> Sequence[MessagePart | Value]:
    """The first elements of `x` for a message; `...` stands for those that compiled code cannot show."""
    if not isinstance(x.type, TensorType) or not x.type.is_static:
        return ["..."]
    size = math.prod(b.static_shape(x))
    count = min(size, folding.LARGEST_SHAPE_TENSOR if limit < 0 else limit, _MOST_SHOWN)
    shown: list[MessagePart | Value]
    if (known := folding.constant_value(x)) is not None:
        shown = [i.decode(errors="replace") if isinstance(i, bytes) else str(i) for i in known.flat[:count]]
    elif x.dtype.kind in "biuf":
        shown = [take(b, flattened(b, x), 0, position) for position in range(count)]
    else:
        return ["..."]
    spaced = [part for item in shown for part in (" ", item)][1:]
    return [*spaced, "..."] if count < size else spaced


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: TfBuilder, x: Value, *, message: str) -> Value:
    b.check(b.eq(x, x), message, " : Tensor had NaN values")
    b.check(b.lt(b.abs(x), np.inf), message, " : Tensor had Inf values")
    return x


@lowers("PyFunc", "PyFuncStateless", eager=False)
@lowers("EagerPyFunc", eager=True)
def py_func(
    b: TfBuilder, inputs: list[Value], *, token: str, Tout: Sequence[DType], eager: bool, _gk_taped: bool = False
) -> list[Value]:
    """The first result of a traced function's own callback is a scalar, which names its tape."""
    types = [TensorType(() if _gk_taped and not position else None, dtype) for position, dtype in enumerate(Tout)]
    return b.host("py_func", inputs, types, token=token, eager=eager)


TAPED = "_gk_taped"
"""On an `EagerPyFunc` whose first result names the record of the ops that its body ran."""
REPLAY_TOKEN = "graphkiln_gradient"
"""The callback that takes such a name, which results have a gradient, the inputs, and those gradients."""


@gradient_of("EagerPyFunc", "PyFunc", "PyFuncStateless")
def _callback_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    if not g.options.get(TAPED):
        raise NoDerivativeError(
            "a numpy_function, or a model with state of its own, has no derivative; give it a gk.custom_gradient, "
            "put it behind gk.stop_gradient, or use gk.py_function with gk.ops in its body"
        )
    reached = b.constant([dy is not None for dy in g.dys[1:]])
    inexact = [x for x in g.inputs if x.dtype.kind in "fc"]
    operands = [g.outputs[0], reached, *inexact, *filter(None, g.dys[1:])]
    types = (g.outputs[0].dtype, *(x.dtype for x in inexact))
    found = iter(b.nodes("EagerPyFunc", operands, token=REPLAY_TOKEN, Tout=types, **{TAPED: True})[1:])
    return [next(found) if x in inexact else None for x in g.inputs]
