"""Conditional accumulators. Those who wait for gradients stand in line as they do at a queue."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.tf.declared_types import types_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import Shape
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType, TensorType, dtype_of, fits, format_shape
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds, handles
from graphkiln.runtime.state.elements import Element, handle_of, named_by
from graphkiln.runtime.state.queues import Attempt, Queue


class Accumulator(Queue):
    """A dense gradient is held as a sparse one of a single row."""

    def __init__(self, label: str, type_: TensorType, is_sparse: bool, averages: bool) -> None:
        super().__init__(label, [type_], -1)
        self.is_sparse, self._averages, self.step, self.count = is_sparse, averages, 0, 0
        nothing: Array = np.zeros(0, np.int64)
        self._rows = self._sums = self._counts = nothing

    def require(self, dtype: DType, is_sparse: bool) -> None:
        if (dtype, is_sparse) != (self.types[0].dtype, self.is_sparse):
            raise InvalidArgumentError(
                f"{self.label} is not for {'sparse' if is_sparse else 'dense'} {dtype} gradients"
            )

    def apply(self, step: int, values: Array, rows: Array | None, dense_shape: Array | None) -> None:
        self.require(dtype_of(values.dtype), rows is not None)
        with self._lock:
            if step < self.step:
                return
            if rows is None:
                _require_fit(values.shape, self.types[0].shape)
                values, rows = values[None], np.zeros(1, np.int64)
            else:
                self._check_sparse(values, rows, dense_shape)
            held = self._sums if self.count else values[:0]
            _require_fit(values.shape[1:], held.shape[1:])
            merged, places = np.unique(np.concatenate([self._rows[: len(held)], rows]), return_inverse=True)
            sums, counts = np.zeros((len(merged), *values.shape[1:]), values.dtype), np.zeros(len(merged), np.int64)
            sums[places[: len(held)]], counts[places[: len(held)]] = held, self._counts[: len(held)]
            np.add.at(sums, places[len(held) :], values)
            counts[places[len(held) :]] += 1
            self._rows, self._sums, self._counts, self.count = merged, sums, counts, self.count + 1
            self._serve()

    def _check_sparse(self, values: Array, rows: Array, dense_shape: Array | None) -> None:
        """The declared shape may leave out the last axes."""
        if values.shape[:1] != rows.shape:
            raise InvalidArgumentError(f"{len(rows)} indices cannot have values of shape {format_shape(values.shape)}")
        if declared := self.types[0].shape:
            _require_fit(values.shape[1 : len(declared)], declared[1:])
            if dense_shape is not None:
                _require_fit(tuple(dense_shape.ravel().tolist()[: len(declared)]), declared)
            if isinstance(declared[0], int) and (rows >= declared[0]).any():
                raise InvalidArgumentError(
                    f"Shape mismatch: index {rows.max()} exceeded limits of shape {format_shape(declared)}"
                )

    def _try_dequeue(self, attempt: Attempt) -> bool:
        if self.count < attempt.wanted:
            return False
        attempt.elements.append(self._result())
        self.step, self.count = self.step + 1, 0
        return True

    def _result(self) -> Element:
        sums, counts = self._sums, self._counts.reshape(-1, *[1] * (self._sums.ndim - 1))
        if self._averages and sums.dtype.kind in "iu":
            sums = (sums - np.fmod(sums, counts)) // counts  # towards zero
        elif self._averages:
            sums = sums / counts.astype(sums.dtype)
        sums = sums.astype(self._sums.dtype, copy=False)
        length = next(iter(self.types[0].dims()), None)
        shape = np.array([length if isinstance(length, int) else -1, *sums.shape[1:]], np.int64)
        return [self._rows, sums, shape] if self.is_sparse else [sums[0, ...]]


def _require_fit(shape: tuple[int, ...], wanted: Shape | None) -> None:
    if not fits(shape, wanted):
        raise InvalidArgumentError(f"Shape mismatch: expected {format_shape(wanted)}, got {format_shape(shape)}")


def _accumulator_in(handle: Array) -> Accumulator:
    return named_by(handle, Accumulator, "an accumulator")


@binds("accumulators.open")
def _bind_open(call: HostCall, host: Host) -> Handler:
    name, (type_,), options = call.attrs["name"], types_of(call.attrs["element_types"]), call.attrs

    def make() -> Accumulator:
        return Accumulator(f"the accumulator '{name[1]}'", type_, options["is_sparse"], options["averages"])

    def open_() -> list[Array]:
        if (accumulator := host.resources.shared(("accumulator", *name), make)).types != [type_]:
            raise InvalidArgumentError(f"{accumulator.label} was made with another type or shape")
        return [handle_of(accumulator, call.result_types[0])]

    return open_


@handles("accumulators.count")
def count(handle: Array) -> list[Array]:
    return [np.array(_accumulator_in(handle).count, np.int32)]


@handles("accumulators.set_step")
def set_step(handle: Array, step: Array) -> list[Array]:
    _accumulator_in(handle).step = int(step)
    return []


@handles("accumulators.apply")
def apply(
    handle: Array, step: Array, values: Array, rows: Array | None = None, shape: Array | None = None
) -> list[Array]:
    _accumulator_in(handle).apply(int(step), values, rows, shape)
    return []
