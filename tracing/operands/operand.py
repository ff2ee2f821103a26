"""What the ops know of a traced tensor, a variable or a tensor in a `py_function`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from graphkiln._spec import Shape
from graphkiln._tracing.errors import misuse

if TYPE_CHECKING:
    from graphkiln._tracing.tape import Recorded
    from graphkiln._tracing.trace import Tensor

AS_ARRAY = "as a NumPy array"


class Operand:
    """It has no operators, because they are ops, and the ops are written in terms of it. `Overloaded` adds them."""

    __slots__ = ()
    is_traced = _is_recorded = False

    @property
    def shape(self) -> Shape | None:
        """With None for an extent that only a call will tell. It is None itself if the rank is not known."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    def _concrete(self, use: str, advice: str) -> np.ndarray[Any, Any]:
        """The array, which is wanted for `use`. `advice` says what to do instead where there is none yet."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def get_shape(self) -> Shape | None:
        return self.shape

    def numpy(self) -> Any:
        return np.array(self)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = self._concrete(AS_ARRAY, "Use gk.ops in place of NumPy, or move the code to gk.py_function")
        return np.array(array, dtype, copy=copy)

    def __bool__(self) -> bool:
        advice = (
            "Use gk.ops.cond or gk.ops.where for an `if`, gk.ops.while_loop for a `while`, and & | ~ for and, or, not"
        )
        return bool(self._concrete("as a Python bool", advice))

    def __index__(self) -> int:
        advice = "Use gk.ops.while_loop for a loop over range(tensor), and gk.ops.gather to index an array with it"
        return self._concrete("as a Python integer", advice).__index__()

    def __int__(self) -> int:
        return int(self._concrete("as a Python integer", "Use gk.ops.cast"))

    def __float__(self) -> float:
        return float(self._concrete("as a Python float", "Use gk.ops.cast, and gk.ops in place of the math module"))

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise misuse(
                f"a tensor of shape {self.shape} has no length in Python. Use gk.ops.shape(x)[0], and "
                "gk.ops.map_fn or gk.ops.while_loop to go through its rows"
            )
        return self.shape[0]


def is_traced(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Operand) and value.is_traced


def is_recorded(value: Any) -> TypeGuard[Recorded]:
    return isinstance(value, Operand) and value._is_recorded
