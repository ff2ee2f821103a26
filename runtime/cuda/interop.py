"""Exchanges GPU arrays with other libraries, without copies, by DLPack and `__cuda_array_interface__`."""

from __future__ import annotations

import ctypes
import functools
import math
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import BF16, DTYPES
from graphkiln.runtime.cuda.driver import DEFAULT_STREAM, Driver
from graphkiln.runtime.cuda.memory import Loan
from graphkiln.runtime.state.variables import OnDevice

_CUDA, _CUDA_MANAGED = 2, 13
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT_CODE = 4
_CODES = {t.numpy: _BFLOAT_CODE if t == BF16 else _TYPE_CODES[t.kind] for t in DTYPES.values() if t.is_numeric}
_NUMPY_TYPES = {(code, 8 * dtype.itemsize, 1): dtype for dtype, code in _CODES.items()}
_VERSIONED_HEADER_BYTES = 32


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _DLTensor:
    name = _capsule_name(capsule)
    header = _VERSIONED_HEADER_BYTES if name == b"dltensor_versioned" else 0
    return _DLTensor.from_address(_capsule_pointer(capsule, name) + header)


class DeviceArray(OnDevice):
    """A finished result in GPU memory. `numpy.asarray` copies it to the host."""

    def __init__(self, driver: Driver, memory: Loan, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._driver, self._memory = driver, memory
        self.shape, self.dtype = shape, dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._driver.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a graphkiln result is exported in place; numpy.asarray copies it to the host")
        self._memory.share_with(stream)
        # NumPy makes the capsule, with a deleter that is safe on any thread. It never reads the memory.
        typestr = "<u2" if (code := _CODES[self.dtype]) == _BFLOAT_CODE else self.dtype.str
        interface = {"shape": self.shape, "typestr": typestr, "data": (self._memory.address, False), "version": 3}
        holder = SimpleNamespace(__array_interface__=interface, owner=self)
        options: dict[str, Any] = {"max_version": max_version} if max_version else {}
        capsule = np.asarray(holder).__dlpack__(**options)
        tensor = _tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = code
        return capsule

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype == BF16.numpy:
            raise AttributeError("__cuda_array_interface__ cannot describe bfloat16; use DLPack")
        self._memory.share_with(None)
        address = self._memory.address if math.prod(self.shape) else 0
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (address, False), "version": 3}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot be seen from the host without a copy")
        array, stream = np.empty(self.shape, self.dtype), self._driver.create_stream()
        try:
            if array.size:
                self._driver.download(stream, array, self._memory.address)
        finally:
            self._driver.destroy_stream(stream)
        return array if dtype is None else array.astype(dtype)

    def __repr__(self) -> str:
        return f"<graphkiln array on the {self._driver.device.name}: {self.dtype.name}{list(self.shape)}>"


Layout: TypeAlias = tuple[int, tuple[int, ...], np.dtype[Any]]
"""The address, shape and type of a dense array on the device."""


def is_on_device(value: Any) -> bool:
    if isinstance(value, (DeviceArray, np.ndarray)):
        return isinstance(value, DeviceArray)
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def borrow(value: Any, driver: Driver, stream: int) -> tuple[Layout, object]:
    """The layout, and what must be held while it is used. Later work on `stream` sees what has been queued for it."""
    if isinstance(value, DeviceArray) and value._driver is driver:
        return (value._memory.address, value.shape, value.dtype), value
    if not hasattr(value, "__dlpack__"):
        return _from_interface(value, driver, stream), value
    if (ordinal := value.__dlpack_device__()[1]) != driver.device.ordinal:
        raise InvalidArgumentError(f"the array is on GPU {ordinal}, but the model is on GPU {driver.device.ordinal}")
    try:
        capsule = value.__dlpack__(stream=stream)  # it is left unconsumed, so it calls the deleter when it is dropped
    except (RuntimeError, TypeError):
        # Without one, the array is made ready for the default stream. TensorFlow takes none, and waits for its device.
        capsule = value.__dlpack__()
        driver.wait_for(stream, DEFAULT_STREAM)
    tensor = _tensor_in(capsule)
    if (dtype := _NUMPY_TYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
        raise InvalidArgumentError(f"DLPack's type {tensor.code} of {tensor.bits} bits is not supported")
    shape = tuple(tensor.shape[: tensor.ndim])
    if strides := tensor.strides:
        _require_dense(shape, tuple(strides[: len(shape)]), 1)
    return (tensor.data + tensor.byte_offset, shape, dtype), capsule


def _from_interface(value: Any, driver: Driver, stream: int) -> Layout:
    interface = value.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise InvalidArgumentError("a masked GPU array cannot be fed")
    if strides := interface.get("strides"):
        _require_dense(shape, tuple(strides), dtype.itemsize)
    if interface.get("stream") is not None:
        driver.wait_for(stream, interface["stream"])
    return interface["data"][0], shape, dtype


@functools.lru_cache(256)
def _require_dense(shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> None:
    if 0 in shape:
        return
    for axis, stride in enumerate(strides):
        if shape[axis] != 1 and stride != unit * math.prod(shape[axis + 1 :]):
            raise InvalidArgumentError(
                f"a GPU array must be contiguous in row-major order, but shape {list(shape)} has strides "
                f"{list(strides)}; make a contiguous copy of it first"
            )
