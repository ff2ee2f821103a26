"""What traced tensors, variables and the tensors in a `py_function` share: Python's operators, and indexing."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import Shape
from graphkiln._tracing.errors import misuse

AS_ARRAY = "as a NumPy array"

_UFUNCS = {"add": "add", "subtract": "subtract", "multiply": "multiply", "divide": "truediv", "power": "pow"}
_UFUNCS |= {"floor_divide": "floordiv", "remainder": "floormod", "matmul": "matmul"}
_UFUNCS |= {name: name for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")}
_UFUNCS |= {name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")}


def _ops() -> Any:
    """`graphkiln.ops` is written in terms of these classes, so it is imported on first use."""
    return importlib.import_module("graphkiln.ops")


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(_ops(), name)(*operands)


def _pair(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(name), lambda self, other: getattr(_ops(), name)(other, self)


class Operand:
    __slots__ = ()

    _convert = staticmethod(_forward("convert_to_tensor"))
    """This and the next are for the layers below, which cannot import the tracer."""

    @staticmethod
    def _call_model(model: Any, values: Sequence[Any]) -> Any:
        return pkgutil.resolve_name("graphkiln._tracing.callees.models:call_model")(model, values)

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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `array + tensor` too."""
        if method == "__call__" and not options and ufunc.__name__ in _UFUNCS:
            return getattr(_ops(), _UFUNCS[ufunc.__name__])(*inputs)
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Operand) else x for x in inputs), **options)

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

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return importlib.import_module("graphkiln.ops._indexing").getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise misuse("a tensor cannot be changed in place. Use gk.ops.tensor_scatter_nd_update or gk.ops.where")

    def __eq__(self, other: object) -> Any:
        return False if other is None else _ops().equal(self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None else _ops().not_equal(self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pos__(self) -> Any:
        return _ops().identity(self)

    __hash__ = object.__hash__
    __add__, __radd__ = _pair("add")
    __sub__, __rsub__ = _pair("subtract")
    __mul__, __rmul__ = _pair("multiply")
    __truediv__, __rtruediv__ = _pair("truediv")
    __floordiv__, __rfloordiv__ = _pair("floordiv")
    __mod__, __rmod__ = _pair("floormod")
    __pow__, __rpow__ = _pair("pow")
    __matmul__, __rmatmul__ = _pair("matmul")
    __and__, __rand__ = _pair("bitwise_and")
    __or__, __ror__ = _pair("bitwise_or")
    __xor__, __rxor__ = _pair("bitwise_xor")
    __lt__, __gt__ = _forward("less"), _forward("greater")
    __le__, __ge__ = _forward("less_equal"), _forward("greater_equal")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("abs"), _forward("invert")
