"""The results of `gk.keras` and `graphkiln.tf`, which scripts written for TensorFlow call `.numpy()` on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln._spec import Shape
from graphkiln._tracing import nest
from graphkiln._tracing.operands.operand import Operand
from graphkiln.runtime.feeds import as_strings

_OPERATORS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul),
    *(np.negative, np.positive, np.absolute, np.invert, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
}


class EagerTensor(np.ndarray[Any, Any]):
    """A NumPy array that also answers as TensorFlow's eager tensors do.

    Its operators, elements and rows are eager tensors too. NumPy's functions give plain arrays and scalars.
    """

    def numpy(self) -> Any:
        return np.array(self)[()]

    eval = numpy

    @property
    def shape(self) -> Any:
        return Shape(super().shape)

    @shape.setter
    def shape(self, extents: Any) -> None:
        np.ndarray.shape.__set__(self, extents)  # type: ignore[attr-defined]

    def get_shape(self) -> Any:
        return self.shape

    def __getitem__(self, index: Any) -> Any:
        found = np.asarray(self)[index]
        return (found if isinstance(found, np.ndarray) else np.array(found, self.dtype)).view(EagerTensor)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _OPERATORS or method != "__call__" or options:
            return getattr(ufunc, method)(*_plain(inputs), **_plain(options))
        if any(isinstance(x, Operand) for x in inputs):
            return eager_tensors(ufunc(*_plain(inputs)))
        operands = [np.asarray(x) if isinstance(x, EagerTensor) else _beside(self.dtype, x) for x in inputs]
        if ufunc is np.divide and all(x.dtype.kind in "iu" and x.itemsize <= 2 for x in operands):
            operands = [x.astype(np.float32) for x in operands]
        with np.errstate(all="ignore"):
            return np.asarray(_holding(ufunc(*operands))).view(EagerTensor)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return super().__array_function__(func, (np.ndarray,), _plain(args), _plain(kwargs))

    def __pow__(self, other: Any, modulo: None = None) -> Any:
        """NumPy's own takes some exponents to other ufuncs."""
        return NotImplemented if getattr(other, "__array_ufunc__", True) is None else np.power(self, other)

    def _never_in_place(self, other: Any) -> Any:
        """So that `x /= 255` makes a new tensor, which may have another dtype."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _never_in_place

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self)[()], spec)

    def __str__(self) -> str:
        return f"tf.Tensor({_on_own_lines(str(self.numpy()))}, shape={self.shape}, dtype={_dtype_name(self)})"

    def __repr__(self) -> str:
        shown = _on_own_lines(repr(self.numpy() if self.ndim else self.item()))
        return f"<tf.Tensor: shape={self.shape}, dtype={_dtype_name(self)}, numpy={shown}>"


def eager_tensors(results: Any) -> Any:
    """The same structure, with each array as an `EagerTensor`. Sparse and ragged values keep their arrays."""
    if type(results) is np.ndarray:
        return results.view(EagerTensor)
    leaves, structure = nest.flatten(results, composites=False)
    wrapped = (np.asarray(x).view(EagerTensor) if isinstance(x, np.ndarray | np.generic) else x for x in leaves)
    return nest.rebuild(structure, wrapped)


def _plain(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_plain, item))
    if type(item) is dict:
        return {key: _plain(value) for key, value in item.items()}
    return np.asarray(item) if isinstance(item, EagerTensor) else item


def _beside(dtype: np.dtype[Any], value: Any) -> np.ndarray[Any, Any]:
    """An operand takes the tensor's dtype, as in TensorFlow. Where that refuses one, it keeps its own."""
    array = np.asarray(value)
    if dtype.kind == "O" and array.dtype.kind in "SU":
        return as_strings(value)
    if array.dtype.kind not in "iuf" or dtype.kind in "bO":
        return array
    if dtype.kind not in "iu":
        return array.astype(dtype)
    return array.astype(dtype) if array.dtype.kind != "f" and (array.astype(dtype) == array).all() else array


def _holding(result: Any) -> Any:
    return np.array(result, object) if isinstance(result, bytes) else result


def _on_own_lines(text: str) -> str:
    return f"\n{text}" if "\n" in text else text


def _dtype_name(tensor: EagerTensor) -> str:
    return "string" if tensor.dtype == object else tensor.dtype.name
