"""Python's operators and indexing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphkiln._tracing.callees.models import call_model
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands import basic_ops as ops
from graphkiln._tracing.operands.indexing import getitem
from graphkiln._tracing.operands.operand import Operand

_UFUNCS = {"add", "subtract", "multiply", "divide", "matmul", "bitwise_and", "bitwise_or", "bitwise_xor"}
_UFUNCS |= {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_OP_OF_UFUNC = {name: getattr(ops, name) for name in _UFUNCS}
_OP_OF_UFUNC |= {"power": ops.pow, "floor_divide": ops.floordiv, "remainder": ops.floormod}


def _pair(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return function, lambda self, other: function(other, self)


class Overloaded(Operand):
    __slots__ = ()

    _convert, _call_model = staticmethod(ops.convert_to_tensor), staticmethod(call_model)
    """For the layers below, which cannot import the tracer."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `array + tensor` too."""
        if method == "__call__" and not options and ufunc.__name__ in _OP_OF_UFUNC:
            return _OP_OF_UFUNC[ufunc.__name__](*inputs)
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Operand) else x for x in inputs), **options)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise misuse("a tensor cannot be changed in place. Use gk.ops.tensor_scatter_nd_update or gk.ops.where")

    def __eq__(self, other: object) -> Any:
        return False if other is None else ops.equal(self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None else ops.not_equal(self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pos__(self) -> Any:
        return ops.identity(self)

    __hash__ = object.__hash__
    __add__, __radd__ = _pair(ops.add)
    __sub__, __rsub__ = _pair(ops.subtract)
    __mul__, __rmul__ = _pair(ops.multiply)
    __truediv__, __rtruediv__ = _pair(ops.divide)
    __floordiv__, __rfloordiv__ = _pair(ops.floordiv)
    __mod__, __rmod__ = _pair(ops.floormod)
    __pow__, __rpow__ = _pair(ops.pow)
    __matmul__, __rmatmul__ = _pair(ops.matmul)
    __and__, __rand__ = _pair(ops.bitwise_and)
    __or__, __ror__ = _pair(ops.bitwise_or)
    __xor__, __rxor__ = _pair(ops.bitwise_xor)
    __lt__, __gt__ = ops.less, ops.greater
    __le__, __ge__ = ops.less_equal, ops.greater_equal
    __neg__, __abs__, __invert__ = ops.negative, ops.abs, ops.invert
