"""TensorFlow's everyday functions, under its names and with its arguments.

In a traced function they add to the trace. Elsewhere they take arrays and give arrays, by compiled code.
"""

# ruff: noqa: F403
from __future__ import annotations

from typing import Any

from graphkiln._spec import Shape, as_shape, element_type
from graphkiln._tracing.gradients import stop_gradient
from graphkiln._tracing.operands.common import publish as _publish
from graphkiln._tracing.scopes import init_scope, name_scope
from graphkiln.ops import (
    _arranging,
    _control,
    _making,
    _sequences,
    audio,
    debugging,
    image,
    io,
    linalg,
    math,
    nn,
    random,
    raw,
    signal,
    strings,
)
from graphkiln.ops._arranging import *
from graphkiln.ops._control import *
from graphkiln.ops._making import *
from graphkiln.ops._sequences import *
from graphkiln.ops.linalg import einsum, matmul, norm, tensordot
from graphkiln.ops.math import *
from graphkiln.ops.strings import as_string

newaxis = None

__all__ = [
    "einsum", "image", "init_scope", "linalg", "math", "matmul", "name_scope", "newaxis", "nn", "norm", "random", "raw",
    "signal", "stop_gradient", "strings", "tensordot",
]  # fmt: skip
__all__ += _arranging.__all__
__all__ += _control.__all__
__all__ += _making.__all__
__all__ += _sequences.__all__
__all__ += math.__all__
__all__ += ["TensorShape", "as_dtype", "as_string", "audio", "debugging", "io"]

_FAMILIES = (math, audio, debugging, io, image, linalg, nn, random, signal, strings)
for _module in (_arranging, _control, _making, _sequences, *_FAMILIES):
    _publish(_module)


def TensorShape(dims: Any) -> Shape | None:
    """A shape as tensors have it: a tuple of sizes and Nones, or None if the rank is not known."""
    return as_shape(dims)


def as_dtype(type_value: Any) -> Any:
    return element_type(type_value).numpy


_DTYPES = {"half", "double", "bool", "string", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def __getattr__(name: str) -> Any:
    """`ops.float32` and its like are NumPy's dtypes. bfloat16 is slow to import, so they are made on demand."""
    if name not in _DTYPES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'; gk.ops.raw has all of TensorFlow's ops")
    return element_type(name).numpy
