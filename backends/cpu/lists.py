"""The primitives on tensor lists, as code in the entry function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.backends.cpu import buffers
from graphkiln.backends.cpu.frame import Frame
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.kernels import CONSUMES
from graphkiln.dialects.prim import lists
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import DType
from graphkiln.runtime.native.abi import BUFFER_WORDS, Buffer


def _length(frame: Frame, items: Value) -> Val:
    return frame.dim(lists.list_type(items).length)


def take_list(frame: Frame, target: Val, op: Operation, position: int) -> None:
    """Put an operand's elements in the buffer `target`: by exchange if nothing reads it again, else by copying."""
    source = op.operands[position]
    if position in op.attrs.get(CONSUMES, ()):
        buffers.swap(frame.f, target, frame.address[source])
    else:
        frame.require_memory(buffers.copy_list(frame.f, target, frame.address[source], _length(frame, source)))


def _describe(frame: Frame, data: Val, shape: Sequence[Dim], dtype: DType) -> Val:
    buffer = frame.f.stack("i64", BUFFER_WORDS)
    buffer.set_word(Buffer.DATA, data)
    buffer.set_word(Buffer.SIZE, frame.dim(dims.product(shape) * dtype.size))
    frame.describe(buffer, shape)
    return buffer


def _write(frame: Frame, items: Value, index: Val, data: Val, shape: Sequence[Dim], dtype: DType) -> None:
    element = buffers.element_at(frame.address[items], index)
    frame.require_memory(buffers.assign(frame.f, element, _describe(frame, data, shape, dtype)))


def _read(frame: Frame, op: Operation, index: Val, data: Val) -> None:
    target = _describe(frame, data, op.attrs["shape"], op.attrs["dtype"])
    with frame.f.when(buffers.read_element(frame.f, target, buffers.element_at(frame.address[op.operands[0]], index))):
        frame.fail(InvalidArgumentError.__name__, [lists.SHAPE_MISMATCH], op.location)


def _require_allowed(frame: Frame, items: Value) -> None:
    frame.require_allowed(_length(frame, items).convert("uitofp", "double") * (8 * BUFFER_WORDS))


def _new(frame: Frame, op: Operation) -> None:
    _require_allowed(frame, op.result)
    frame.require_memory(buffers.resize_list(frame.f, frame.locate(op.result), 0, _length(frame, op.result)))


def _resize(frame: Frame, op: Operation) -> None:
    _require_allowed(frame, op.result)
    take_list(frame, frame.locate(op.result), op, 0)
    lengths = (_length(frame, items) for items in (op.operands[0], op.result))
    frame.require_memory(buffers.resize_list(frame.f, frame.address[op.result], *lengths))


def _set(frame: Frame, op: Operation) -> None:
    take_list(frame, frame.locate(op.result), op, 0)
    x = op.operands[1]
    _write(frame, op.result, frame.dim(op.attrs["index"]), frame.address[x], x.shape, x.dtype)


def _split(frame: Frame, op: Operation) -> None:
    _new(frame, op)
    (x,) = op.operands
    with frame.f.loop(0, _length(frame, op.result)) as index:
        row = frame.address[x].at(index * frame.dim(dims.product(x.shape[1:]) * x.dtype.size))
        _write(frame, op.result, index, row, x.shape[1:], x.dtype)


def _get(frame: Frame, op: Operation) -> None:
    _read(frame, op, frame.dim(op.attrs["index"]), frame.allocate(op.result))


def _stack(frame: Frame, op: Operation) -> None:
    rows, step = frame.allocate(op.result), frame.dim(dims.product(op.attrs["shape"]) * op.result.dtype.size)
    with frame.f.loop(0, _length(frame, op.operands[0])) as index:
        _read(frame, op, index, rows.at(index * step))


def _shape(frame: Frame, op: Operation) -> None:
    (items,) = op.operands
    length = _length(frame, items)
    wanted = (length, frame.dim(op.attrs["index"]), op.attrs["rank"], 0 if op.attrs.get("exact") else length)
    buffers.element_shape(frame.f, frame.allocate(op.result), frame.address[items], *wanted)


LIST_OPS: dict[OpKind, Callable[[Frame, Operation], None]] = {
    lists.LIST_NEW: _new,
    lists.LIST_RESIZE: _resize,
    lists.LIST_SET: _set,
    lists.LIST_SPLIT: _split,
    lists.LIST_GET: _get,
    lists.LIST_STACK: _stack,
    lists.LIST_SHAPE: _shape,
}
