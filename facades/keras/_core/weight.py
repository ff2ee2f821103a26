"""A layer's variable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._spec import TensorSpec
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln._tracing.scopes import state
from graphkiln._tracing.variable import Variable
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.compiled import Edits
from graphkiln.keras._core.scopes import calling


class Weight(Variable):
    """It has no value until it is given one. A layer that computes in 16 bits reads it so, if it `autocasts`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        path: str,
        trainable: bool = True,
        *,
        autocasts: bool = False,
        regularizer: Callable[[Any], Any] | None = None,
        constraint: Callable[[Any], Any] | None = None,
    ) -> None:
        if None in shape:
            raise misuse(f"the weight '{path}' would have the shape {tuple(shape)}; give the input a size on that axis")
        self._declare(TensorSpec(shape, dtype), path, trainable)
        self.path, self.regularizer, self.constraint = path, regularizer, constraint
        self._autocasts = autocasts and self._spec.dtype == np.float32

    @property
    def dtype(self) -> np.dtype[Any]:
        is_narrow = self._autocasts and state.trace is not None and calling.compute_dtype in ("float16", "bfloat16")
        return ops.as_dtype(calling.compute_dtype) if is_narrow else self._spec.dtype

    def read_value(self) -> Any:
        wanted = self.dtype
        with calling.set(compute_dtype=None):
            value = super().read_value()
        return value if value.dtype == wanted else ops.cast(value, wanted)

    value = read_value

    def __setattr__(self, name: str, value: Any) -> None:
        Edits.count += name == "trainable" and getattr(self, name, value) != value
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._stored(), self.path, self.trainable), vars(self)


def _restored(value: Array, path: str, trainable: bool) -> Weight:
    fill(weight := Weight(value.shape, value.dtype, path, trainable), value)
    return weight


def has_value(variable: Variable) -> bool:
    return VARIABLES.read(variable._key).value is not None


def fill(variable: Variable, value: Any) -> None:
    """Assign as Keras does, in the variable's own dtype. An array that nobody can change is not copied."""
    array: Array = np.asarray(value)
    if array.shape != variable.shape:
        raise misuse(f"the weight '{variable.name}' has the shape {variable.shape}, but its value has {array.shape}")
    if (array.dtype.kind in "OSU" or array.dtype.names) and variable._spec.dtype != object:
        raise misuse(f"the weight '{variable.name}' holds numbers, but its value has the dtype {array.dtype}")
    is_final = not array.flags.writeable and array.flags.owndata
    variable._adopt(np.array(array, variable._spec.dtype, order="C", copy=None if is_final else True))
