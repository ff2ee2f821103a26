"""How a formula's accesses move through memory as a loop steps. Schedules are chosen and emitted by these facts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Formula, Load
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.ir.types import BF16, F16, F32, I32, U32

_IN_32_BIT_LANES = (F16, BF16, F32, I32, U32)


def loads_in(roots: Iterable[Formula]) -> list[Load]:
    return [formula for formula in formulas.walk(roots) if isinstance(formula, Load)]


def natural_width(roots: Iterable[Formula], vector_bytes: int) -> int:
    """The lanes that fill a register."""
    size = max([4, *(f.dtype.size for f in formulas.walk(roots) if f.dtype.kind in "fc")])
    return max(vector_bytes // size, 1)


def lane_stride(offset: Dim, loop: Loop, width: int) -> Dim | None:
    """How far apart neighbouring lanes' offsets are, or None if that varies."""
    if not all(_is_uniform(pick.formula, loop, width) for pick in formulas.picks_in(offset)):
        return None
    stride = dims.linear_coefficient(offset, loop)
    if stride is None:
        lane = Symbol(extent=width)
        stride = dims.linear_coefficient(dims.substitute(offset, {loop: Symbol() * width + lane}), lane)
        return stride if isinstance(stride, int) else None
    return stride


def _is_uniform(index: Formula, loop: Loop, width: int) -> bool:
    """Whether all the lanes get one value from one load, as they do inside a gathered row that has been reshaped."""
    return loop not in index.loops or (
        isinstance(index, Load) and not index.operands and lane_stride(index.dim, loop, width) == 0
    )


def is_scattered(stride: Dim | None) -> bool:
    return stride is None or (isinstance(stride, int) and stride not in (0, 1))


def column_reads(loads: Sequence[Load], down: Loop, across: Loop, lanes: int) -> list[Load]:
    """The loads of 32-bit lanes that are contiguous along `down`, but not along `across`."""
    return [
        load
        for load in loads
        if load.dtype in _IN_32_BIT_LANES
        and lane_stride(load.dim, across, lanes) not in (0, 1)
        and lane_stride(load.dim, down, lanes) == 1
    ]


def turned_values(result: Formula, down: Loop, across: Loop, lanes: int) -> Sequence[Formula]:
    """What a transposing kernel computes down the columns: the whole result, if none of its loads prefers the rows."""
    loads = loads_in([result])
    runs_down = all(lane_stride(load.dim, down, lanes) in (0, 1) for load in loads)
    return [result] if runs_down and result.dtype in _IN_32_BIT_LANES else column_reads(loads, down, across, lanes)


def is_multiple(dim: Dim, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in dims.terms_of(dim).values())


def dividing(width: int, count: Dim) -> int:
    """The greatest power of two, up to `width`, that is known to divide `count`."""
    while not is_multiple(count, width):
        width //= 2
    return width


def power_of_two_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def is_contiguous(offset: Dim, loop: Loop, width: int) -> bool:
    """Whether `width` steps of the loop, from any multiple of that, touch one aligned run of memory."""
    if any(loop in pick.formula.loops for pick in formulas.picks_in(offset)):
        return False
    lane = Symbol(extent=width)
    first = dims.substitute(offset, {loop: Symbol() * width + lane}) - lane
    return lane not in dims.symbols_of(first) and is_multiple(first, width)


def runs_along(offset: Dim, loop: Loop) -> bool:
    """Whether most steps of the loop move by one element. Divisions wrap only now and then, so they are left out."""
    if loop not in dims.symbols_of(offset):
        return False
    slope = dims.from_terms(
        {tuple(a for a in term if a is not loop): k for term, k in dims.terms_of(offset).items() if loop in term}
    )
    low, high = dims.bounds(slope)
    return slope != 0 and low >= -1 and high <= 1
