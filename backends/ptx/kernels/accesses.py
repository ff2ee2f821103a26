"""A thread's reads and writes. Those that are provably adjacent and aligned become one vector instruction."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.values import Val, bits_of, type_text
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.staging import WIDEST_ACCESS
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import DType


class Access(NamedTuple):
    offset: Dim
    guard: Val | None = None


class Run(NamedTuple):
    """`width` elements from `first.offset` on."""

    first: Access
    width: int


def _apart(offset: Dim) -> tuple[Dim, int]:
    constant = dims.terms_of(offset).get((), 0)
    return offset - constant, constant


def runs_of(accesses: Sequence[Access], size: int) -> Iterator[Run]:
    """The fewest runs that cover the accesses, which are to elements of `size` bytes."""
    groups: dict[tuple[Dim, Val | None], set[int]] = defaultdict(set)
    for offset, guard in accesses:
        base, constant = _apart(offset)
        groups[base, guard].add(constant)
    for (base, guard), constants in groups.items():
        widest = math.gcd(WIDEST_ACCESS // size, *dims.terms_of(base).values())
        for constant in sorted(constants):
            width = math.gcd(widest, constant)
            while width and not constants.issuperset(range(constant, constant + width)):
                width //= 2
            if width:
                constants.difference_update(range(constant, constant + width))
                yield Run(Access(base + constant, guard), width)


def address(f: Kernel, pointer: Val, offset: Dim, element: str) -> Val:
    base, constant = _apart(offset)
    return pointer.at(f.dim(base), element).at(constant, element)  # the constant goes into the instruction


def read(f: Kernel, pointer: Val, element: str, accesses: Sequence[Access]) -> list[Val]:
    """Where its guard fails, an element of global memory is zero. Shared memory takes no guards."""
    size = bits_of(element) // 8
    found: dict[Access, Val] = {}
    for (offset, guard), width in runs_of(accesses, size):
        source = address(f, pointer, offset, element)
        source = source if guard is None else guard.select(source, f.zeros())
        vector = f.emit(f"load {type_text(element, width)}, {source}, align {size * width}", element, width)
        if width > 1:  # or LLVM would split a load whose only uses are of single lanes
            vector = f.emit(f"freeze {vector}", element, width)
        found.update((Access(offset + lane, guard), vector.pick([lane])) for lane in range(width))
    return [found[access] for access in accesses]


def write(f: Kernel, pointer: Val, accesses: Sequence[Access], values: Sequence[Val]) -> None:
    given, size = dict(zip(accesses, values, strict=True)), bits_of(values[0].element) // 8
    for (offset, guard), width in runs_of(accesses, size):
        vector = pack([given[Access(offset + lane, guard)] for lane in range(width)])
        target = address(f, pointer, offset, vector.element)
        with f.only_if(guard):
            f.do(f"store {vector}, {target}, align {size * width}")


def pack(items: Sequence[Val]) -> Val:
    if len(items) == 1:
        return items[0]
    vector = Val(items[0].f, items[0].element, len(items), "poison")
    for lane, item in enumerate(items):
        vector = vector.f.emit(f"insertelement {vector}, {item}, i32 {lane}", vector.element, vector.lanes)
    return vector


def get(f: Kernel, pointer: Val, offset: Dim, dtype: DType, guard: Val | None = None) -> Val:
    (stored,) = read(f, pointer, formats.memory_type(dtype), [Access(offset, guard)])
    return formats.from_memory(stored, dtype)


def put(f: Kernel, pointer: Val, offset: Dim, dtype: DType, value: Val, guard: Val | None = None) -> None:
    write(f, pointer, [Access(offset, guard)], [formats.to_memory(value, dtype)])
