"""The tensor-core instructions: `mma`, `ldmatrix` and `wmma`.

A warp holds a matrix as a fragment. Its layout gives, for each lane and each element of that lane's registers in order,
the element's row-major position in the matrix.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import TYPES, U32, Type
from graphkiln.runtime.ptx_sim.decoding import Instruction, Step, decodes
from graphkiln.runtime.ptx_sim.frames import Fault, Frame, first_guilty
from graphkiln.runtime.ptx_sim.memory_ops import site_of, state_space
from graphkiln.runtime.ptx_sim.moves import side_by_side

_MMA_SHAPES = {"f16": ("m16n8k8", "m16n8k16"), "bf16": ("m16n8k8", "m16n8k16"), "tf32": ("m16n8k4", "m16n8k8")}
_BYTE_MMA_SHAPES = ("m8n8k16", "m16n8k32")
_WMMA_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8")
_TF32_BITS = 0xFFFFE000
_GROUP, _IN_GROUP = (part[:, None] for part in np.divmod(np.arange(32), 4))


def _mma_layout(operand: str, depth: int, element_bits: int) -> Any:
    """The layout of "a" (16 x depth), "b" (depth x 8) or "c" (16 x 8) in `mma.m16n8k<depth>`."""
    if operand == "c":
        element = np.arange(4)
        return (_GROUP + 8 * (element // 2)) * 8 + 2 * _IN_GROUP + element % 2
    per_register = 32 // element_bits
    register, element = np.divmod(np.arange(depth // (2 if operand == "a" else 4)), per_register)
    along_depth = per_register * _IN_GROUP + element
    if operand == "a":
        return (_GROUP + 8 * (register % 2)) * depth + along_depth + 4 * per_register * (register // 2)
    return (along_depth + 4 * per_register * register) * 8 + _GROUP


def _byte_mma_layout(operand: str, shape: str) -> Any:
    """The row and the column of element `i`, as the PTX ISA's "Matrix Fragments" sections give them for `.s8`."""
    rows, columns = _extents(shape)[operand]
    i = np.arange(rows * columns // 32)
    if operand == "a" and shape == "m8n8k16":
        row, column = _GROUP, _IN_GROUP * 4 + i
    elif operand == "a":
        row, column = _GROUP + 8 * ~((i < 4) | ((i >= 8) & (i < 12))), _IN_GROUP * 4 + (i & 3) + 16 * (i >= 8)
    elif operand == "b":
        row, column = _IN_GROUP * 4 + (i & 3) + 16 * (i >= 4), _GROUP
    else:
        row, column = _GROUP + 8 * (i >= 2), _IN_GROUP * 2 + (i & 1)
    return row * columns + column


def _wmma_layout(operand: str, rows: int, columns: int, type_: Type) -> Array:
    """PTX leaves this one unspecified. Half-precision a and b always take eight registers, with repeats."""
    count = 16 if type_.name == "f16" and operand in "ab" else rows * columns // 32
    return np.arange(32 * count).reshape(32, count) % (rows * columns)


def _extents(shape: str) -> dict[str, tuple[int, int]]:
    m, n, k = map(int, re.findall(r"\d+", shape))
    return {"a": (m, k), "b": (k, n), "c": (m, n), "d": (m, n)}


def _aligned(i: Instruction) -> None:
    i.need("sync")
    i.need("aligned")
    i.gathers = "warp"


def _require_whole_warps(frame: Frame) -> None:
    threads = frame.threads
    if len(threads) % 32 or (threads[31::32] - threads[::32] != 31).any() or (threads[::32] & 31).any():
        is_short = np.bincount(threads >> 5)[threads >> 5] < 32
        raise Fault("this instruction needs all 32 lanes of the warp", first_guilty(threads, is_short))


def _gather(i: Instruction, operand: str, layout: Array, type_: Type, rows: int) -> Callable[[Frame], Array]:
    """Reads a fragment as one matrix for each warp."""
    readers = [i.source(name, U32) for name in i.elements(operand, layout.shape[1] * type_.bits // 32)]
    holders = np.unique(layout, return_index=True)[1]

    def gather(frame: Frame) -> Array:
        registers = frame.each(side_by_side([read(frame) for read in readers]))
        elements = registers.view(type_.dtype).reshape(-1, layout.size)
        return elements.take(holders, 1).reshape(len(elements), rows, -1)

    return gather


def _scatter(i: Instruction, operand: str, layout: Array, type_: Type) -> Callable[[Frame, Array], None]:
    writers = [i.target(name, U32) for name in i.elements(operand, layout.shape[1] * type_.bits // 32)]

    def scatter(frame: Frame, matrices: Array) -> None:
        elements = matrices.reshape(len(matrices), -1).take(layout, 1).reshape(-1, layout.shape[1])
        for write, column in zip(writers, elements.view(np.uint32).T):
            write(frame, column)

    return scatter


def _multiply(i: Instruction, shape: str, types: dict[str, Type], layouts: dict[str, Array]) -> Step:
    """The sum is exact, and then it wraps or is rounded. A GPU's floats may differ from that in the last bits."""
    destination, *operands = i.expect(4)
    extents = _extents(shape)
    a, b, c = (_gather(i, text, layouts[x], types[x], extents[x][0]) for x, text in zip("abc", operands))
    write = _scatter(i, destination, layouts["d"], types["d"])

    def factor(matrices: Array) -> Array:
        if types["a"].name == "tf32":
            matrices = (matrices.view(np.uint32) & _TF32_BITS).view(np.float32)
        return matrices.astype(np.float64)

    def multiply(frame: Frame) -> None:
        _require_whole_warps(frame)
        sums = factor(a(frame)) @ factor(b(frame)) + c(frame)
        write(frame, (sums if types["d"].kind == "f" else sums.astype(np.int64)).astype(types["d"].dtype))

    return multiply


@decodes("mma")
def _mma(i: Instruction) -> Step:
    _aligned(i)
    if (i.need("row", "col"), i.need("row", "col")) != ("row", "col"):
        i.reject("these shapes take only .row.col")
    d = i.type("f16", "f32", "s32")
    if d.name == "s32":
        types = {"d": d, "a": i.type("u8", "s8"), "b": i.type("u8", "s8"), "c": i.type("s32")}
        shape = i.need(*_BYTE_MMA_SHAPES)
        return _multiply(i, shape, types, {x: _byte_mma_layout(x, shape) for x in types})
    a = i.type(*_MMA_SHAPES)
    types = {"d": d, "a": a, "b": i.type(a.name), "c": i.type(d.name)}
    if d.name == "f16" and a.name != "f16":
        i.reject("only f16 factors can accumulate in f16")
    shape = i.need(*_MMA_SHAPES[a.name])
    layouts = {x: _mma_layout("c" if x == "d" else x, _extents(shape)["a"][1], a.bits) for x in types}
    return _multiply(i, shape, types, layouts)


@decodes("ldmatrix")
def _load_matrices(i: Instruction) -> Step:
    """Lanes 8j to 8j+7 name the rows of matrix j. Lane n gets two neighbours from row n // 4 of each."""
    _aligned(i)
    i.need("m8n8")
    i.type("b16")
    count, transposes, (destination, place) = int(i.need("x1", "x2", "x4")[1]), i.take("trans"), i.expect(2)
    space, address, site = state_space(i, 16, "shared"), i.address(place), site_of(i)
    within = (2 * _IN_GROUP + np.arange(2)) * 8 + _GROUP if transposes else _GROUP * 8 + 2 * _IN_GROUP + np.arange(2)
    write = _scatter(i, destination, np.hstack([within + 64 * j for j in range(count)]), TYPES["b16"])

    def load(frame: Frame) -> None:
        _require_whole_warps(frame)
        names_row = frame.threads & 31 < 8 * count
        rows = frame.wave.load(space, frame.each(address(frame))[names_row], 16, frame.threads[names_row], site)
        write(frame, rows.view(np.uint16).reshape(-1, 64 * count))

    return load


@decodes("wmma")
def _wmma(i: Instruction) -> Step:
    _aligned(i)
    action, shape = i.need("load", "store", "mma"), i.need(*_WMMA_SHAPES)
    if action != "mma":
        return _move_fragment(i, action, _extents(shape))
    for _ in "ab":
        i.need("row", "col")  # a fragment's layout here does not depend on how it was stored
    d, factor = i.type("f16", "f32"), i.take("bf16", "tf32")
    a = i.type(factor) if factor else TYPES["f16"]
    types = {"d": d, "a": a, "b": a, "c": i.type("f16", "f32")}
    return _multiply(i, shape, types, {x: _wmma_layout(x, *_extents(shape)[x], t) for x, t in types.items()})


def _move_fragment(i: Instruction, action: str, extents: dict[str, tuple[int, int]]) -> Step:
    operand = i.need(*("abc" if action == "load" else "d"))
    by_rows, type_, operands = i.need("row", "col") == "row", i.type("f16", "bf16", "tf32", "f32"), i.expect(2, 3)
    (rows, columns), size, site = extents[operand], type_.size, site_of(i)
    registers, place = operands[:2] if action == "load" else operands[1::-1]
    space, address = state_space(i, size, "global", "shared"), i.address(place)
    stride = i.source(operands[2] if len(operands) == 3 else str(columns if by_rows else rows), U32)
    # The lanes share the elements out in the order of memory.
    line, place_in_line = np.divmod(np.arange(rows * columns, dtype=np.uint64), columns if by_rows else rows)
    layout = _wmma_layout(operand, rows, columns, type_)

    def pieces(frame: Frame) -> list[Array]:
        _require_whole_warps(frame)
        starts, strides = frame.each(address(frame)), frame.each(stride(frame)).astype(np.uint64) * size
        if (is_odd := (starts % 32 != 0) | (strides % 16 != 0)).any():
            reason = "misaligned wmma access: the address must be a multiple of 32 bytes, and the stride of 16"
            raise Fault(reason, first_guilty(frame.threads, is_odd))
        addresses = starts[::32, None] + strides[::32, None] * line + size * place_in_line
        return [addresses[:, first : first + 32].ravel() for first in range(0, rows * columns, 32)]

    if action == "load":
        write = _scatter(i, registers, layout, type_)

        def load(frame: Frame) -> None:
            parts = [frame.wave.load(space, at, size, frame.threads, site).reshape(-1, 32) for at in pieces(frame)]
            flat = np.hstack(parts)
            write(frame, flat if by_rows else flat.reshape(-1, columns, rows).swapaxes(1, 2))

        return load
    read = _gather(i, registers, layout, type_, rows)

    def store(frame: Frame) -> None:
        places = pieces(frame)
        parts = (read(frame) if by_rows else read(frame).swapaxes(1, 2)).reshape(-1, len(places), 32)
        for position, at in enumerate(places):
            frame.wave.store(space, at, size, parts[:, position].reshape(-1, 1).copy(), frame.threads, site)

    return store
