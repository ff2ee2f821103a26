"""Keras 3's `keras.ops`, with NumPy's names and its promotion of dtypes.

Given a `KerasTensor`, a function adds a node to a functional model, which Keras 3 can load. In a traced function or a
layer's `call` it adds to the trace, and otherwise it is compiled and run.
"""

from __future__ import annotations

import types as _types
from typing import Any as _Any

import numpy as _np

from graphkiln import ops as _ops
from graphkiln._tracing.operands.common import extents as _extents
from graphkiln.keras._core.configured import as_config as _as_config
from graphkiln.keras._core.symbolic import KerasTensor as _KerasTensor
from graphkiln.keras._operations.keras3 import FUNCTIONS as _FUNCTIONS


def _family(name: str) -> _types.SimpleNamespace:
    return _types.SimpleNamespace(**{key: function for key, function in _FUNCTIONS.items() if function.family == name})


image, linalg, nn, numpy = map(_family, ("image", "linalg", "nn", "numpy"))
_AT_THE_TOP = {name: function for name, function in _FUNCTIONS.items() if function.family != "image"}

__all__ = ["cond", "convert_to_numpy", "dtype", "image", "is_tensor", "linalg", "ndim", "nn", "numpy", "shape"]
__all__ += sorted(_AT_THE_TOP)


def shape(x: _Any) -> tuple[_Any, ...]:
    """An extent that is not known is None for a `KerasTensor`, and a scalar tensor in a trace."""
    return tuple(x.shape or ()) if isinstance(x, _KerasTensor) else tuple(_extents(_ops.convert_to_tensor(x)))


def ndim(x: _Any) -> int:
    return len(shape(x))


def dtype(x: _Any) -> str:
    return str(_as_config(x.dtype))


def is_tensor(x: _Any) -> bool:
    return not isinstance(x, _KerasTensor) and bool(_ops.is_tensor(x))


def convert_to_numpy(x: _Any) -> _Any:
    return _np.array(x)


def cond(pred: _Any, true_fn: _Any, false_fn: _Any) -> _Any:
    return _ops.cond(pred, true_fn, false_fn)


def __getattr__(name: str) -> _Any:
    if name not in _AT_THE_TOP:
        raise AttributeError(f"gk.keras.ops has no '{name}'; gk.ops has TensorFlow's functions, for a layer's `call`")
    return _AT_THE_TOP[name]


def __dir__() -> list[str]:
    return __all__
