"""The real FFT. Each lane has a row of its own, so a butterfly needs no shuffle and a twiddle factor is a scalar.

A row's neighbours pair up as complex numbers, whose transform of half the length is taken in place by decimation in
frequency. A last step finds its terms in their scrambled places, and separates those of the even and the odd samples.
"""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.cpu.kernels.transposes import turn_over
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.row_formulas import RowFormula, row_formula
from graphkiln.dialects.loop.schedules.cpu import Parallel
from graphkiln.dialects.prim.fourier import radices, roots
from graphkiln.ir import dims

_CYCLES_FOR_A_SAMPLE = 20


class _Complex(NamedTuple):
    real: Val
    imag: Val

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: _Complex) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(a.fma(c, -(b * d)), a.fma(d, b * c))

    def turned(self, steps: int, of: int) -> _Complex:
        """Clockwise, by this fraction of a turn."""
        if 4 * steps % of:
            root = cmath.exp(-2j * cmath.pi * steps / of)
            return self.times(_Complex(self.real.like(root.real), self.real.like(root.imag)))
        return _Complex(self.imag, -self.real).turned(4 * steps // of - 1, 4) if steps % of else self


class _Points(NamedTuple):
    """Complex numbers in memory, each a vector of real parts and then one of imaginary parts."""

    start: Val
    lanes: int

    def _places(self, index: Val) -> list[Val]:
        real = self.start.at(index * (2 * self.lanes), "float")
        return [real, real.at(self.lanes, "float")]

    def get(self, index: Val) -> _Complex:
        return _Complex(*(place.load("float", self.lanes) for place in self._places(index)))

    def set(self, index: Val, value: _Complex) -> None:
        for place, part in zip(self._places(index), value):
            place.store(part)


def emit_rfft(launcher: Launcher, nest: Nest, schedule: Parallel) -> None:
    (x,), lanes = nest.main.operands, launcher.isa.vector_bytes // 4
    rows, length = x.shape
    assert isinstance(length, int)
    task = launcher.share(schedule.grain, launcher.dim(dims.ceildiv(rows, lanes)), _CYCLES_FOR_A_SAMPLE * length)
    f, factors = task.f, radices(length)
    points = _Points(f.stack("float", (length + lanes) * lanes), lanes)
    twiddles = _Points(f.symbol(f.module.table(roots(2, length, length, -1)[1].astype(np.complex64))), 1)
    with f.loop(task.begin, task.end) as item:
        top = item * lanes
        count = (task.dim(rows) - top).min(lanes)
        _read_rows(task, row_formula(x), top, count, points)
        block = length // 2
        for radix in factors:
            _split_blocks(points, twiddles, length, block, radix)
            block //= radix
        _write_terms(task, top, count, points, twiddles, length)


def _read_rows(task: Task, rows: RowFormula, top: Val, count: Val, points: _Points) -> None:
    """Lanes with no row of their own repeat the last."""
    f, evaluator, lanes, (column,) = task.f, task.evaluator, points.lanes, rows.loops
    with f.loop(0, lanes) as lane:
        f.known[rows.row] = top + lane.min(count - 1)
        evaluator.hoist([rows.element])
        for width in evaluator.sweep(column, (lanes, lanes), 0, task.dim(column.count)):
            points.start.at((f.known[column] + lane) * lanes, "float").store(evaluator.value(rows.element).splat(width))
    with f.loop(0, task.dim(column.count), lanes) as first:
        f.call(turn_over(f.module, lanes), "void", points.start.at(first * lanes, "float"))


def _split_blocks(points: _Points, twiddles: _Points, length: int, block: int, radix: int) -> None:
    """Turn each block into `radix` shorter ones, whose transforms give every `radix`th term of its own."""
    f, part = points.start.f, block // radix
    with f.loop(0, length // 2, block) as start, f.loop(0, part) as offset:
        places = [start + offset + number * part for number in range(radix)]
        for number, term in enumerate(_butterfly([points.get(place) for place in places])):
            is_turned = number > 0 and part > 1
            turned = term.times(twiddles.get(offset * (number * length // block))) if is_turned else term
            points.set(places[number], turned)


def _butterfly(x: Sequence[_Complex]) -> list[_Complex]:
    """The transform of a few points in registers."""
    count = len(x)
    if count % 2 == 0:
        even, odd = _butterfly(x[::2]), [term.turned(k, count) for k, term in enumerate(_butterfly(x[1::2]))]
        return [*map(_Complex.plus, even, odd), *map(_Complex.minus, even, odd)]
    terms = [x[0]] * count
    for j in range(1, count):
        terms = [term.plus(x[j].turned(j * k % count, count)) for k, term in enumerate(terms)]
    return terms


def _scrambled(length: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint16]]:
    """The place of each term of the half transform, which is its number with the digits reversed. The first repeats."""
    factors = radices(length)
    places = np.arange(length // 2, dtype=np.uint16).reshape(factors).T.ravel()
    return np.append(places, places[:1])


def _write_terms(task: Task, top: Val, count: Val, points: _Points, twiddles: _Points, length: int) -> None:
    f, lanes, half = task.f, points.lanes, length // 2
    places, squares = f.symbol(f.module.table(_scrambled(length))), [f.stack("float", lanes * lanes) for _ in range(2)]

    def term(k: Val) -> _Complex:
        return points.get(places.at(k, "i16").load("i16").resize("i64", signed=False))

    def write(first: Val, width: int) -> None:
        with f.loop(0, width) as step:
            k = first + step
            own, mirror = term(k), term(half - k)
            even = _Complex(own.real + mirror.real, own.imag - mirror.imag)
            odd = _Complex(own.imag + mirror.imag, mirror.real - own.real)
            for square, part in zip(squares, even.plus(odd.times(twiddles.get(k)))):
                square.at(step * lanes, "float").store(part * 0.5)
        for square in squares:
            f.call(turn_over(f.module, lanes), "void", square)
        mask = task.evaluator.first_lanes(width, lanes) if width < lanes else None
        with f.loop(0, count) as lane:
            for number, square in enumerate(squares):
                place = task.output.at(((top + lane) * 2 + number) * (half + 1) + first, "float")
                place.store(square.at(lane * lanes, "float").load("float", lanes), mask)

    left = (half + 1) % lanes
    with f.loop(0, half + 1 - left, lanes) as first:
        write(first, lanes)
    if left:
        write(f.const(half + 1 - left), left)
