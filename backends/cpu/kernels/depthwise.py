"""Depthwise convolution: channels across the lanes, and a run of neighbouring pixels in registers.

Each input pixel is loaded once for a row of the window, however many outputs of the run it belongs to.
"""

from __future__ import annotations

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.evaluator import bind_loops
from graphkiln.backends.cpu.kernels.loops import emit_store
from graphkiln.backends.cpu.kernels.multipliers import pairs_of_i16
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.formats import from_memory, memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Depthwise
from graphkiln.ir import dims
from graphkiln.ir.core import Operation


def emit_depthwise(launcher: Launcher, nest: Nest, schedule: Depthwise) -> None:
    isa, op, dtype = launcher.isa, nest.main, nest.main.attrs["accumulate"]
    image, row, pixel, channel = loops = tuple(Loop(depth, count) for depth, count in enumerate(op.result.shape))
    accumulated, store = nest.epilogue(loops, loops)
    work = pixel.count * (dims.product(op.operands[1].shape) + 4 * channel.count) * dtype.size // isa.vector_bytes
    task = launcher.share(schedule.grain, launcher.dim(image.count * row.count), launcher.dim(work))
    f, evaluator, element, run = task.f, task.evaluator, memory_type(dtype), schedule.run
    widths = evaluator.widths(store.roots, schedule.unroll)
    tile = f.stack(element, run * widths[0])
    with f.loop(task.begin, task.end) as item:
        bind_loops((image, row), item)
        with f.loop(0, task.dim(pixel.count), run) as first:
            for lanes in evaluator.sweep(channel, widths, 0, task.dim(channel.count)):
                for number, total in enumerate(_convolve_run(task, op, loops, first, run, lanes, isa)):
                    tile.at(number * lanes, element).store(total)
                evaluator.hoist(store.roots)
                with f.loop(0, (task.dim(pixel.count) - first).min(run)) as number_in_run:
                    f.known[pixel] = first + number_in_run
                    f.known[accumulated] = tile.at(number_in_run * lanes, element).load(element, lanes)
                    emit_store(task, store)


def _multiply_add(isa: Isa, x: Val, weight: Val, total: Val) -> Val:
    """An integer weight has zeros above its 16 bits, so a multiplier of pairs takes it, and is quicker."""
    if total.is_float:
        return x.fma(weight, total)
    lanes = isa.vector_bytes // 4
    if not isa.is_x86 or total.lanes < lanes:
        return x * weight.convert("trunc", "i16").convert("sext", "i32") + total
    parts = [range(start, start + lanes) for start in range(0, total.lanes, lanes)]
    sums = [pairs_of_i16(isa)(x.pick(part), weight.pick(part), total.pick(part)) for part in parts]
    while len(sums) > 1:
        sums = [low.pick(range(2 * low.lanes), high) for low, high in zip(sums[::2], sums[1::2])]
    return sums[0]


def _convolve_run(
    task: Task, op: Operation, loops: tuple[Loop, ...], first: Val, run: int, lanes: int, isa: Isa
) -> list[Val]:
    f, (x, w), (image, row, _, channel) = task.f, op.operands, loops
    strides, dilations, lows = (op.attrs[name] for name in ("strides", "dilations", "low"))
    height, width, channels = map(task.dim, x.shape[1:])
    element, stored, taps = memory_type(op.result.dtype), memory_type(x.dtype), w.shape[1]
    assert isinstance(taps, int)
    mask = task.evaluator.mask
    pixels, filters = (task.evaluator.arguments[v.index].at(f.known[channel], memory_type(v.dtype)) for v in (x, w))
    zeros = f.symbol(f.module.zeros(lanes * x.dtype.size))
    left = first * strides[1] - task.dim(lows[1])
    sums = [Variable(f.const(0, element, lanes)) for _ in range(run)]
    with f.loop(0, task.dim(w.shape[0])) as tap_row:
        y = task.dim(row * strides[0] - lows[0]) + tap_row * dilations[0]
        with f.when(y.compare("ult", height)):
            start = pixels.at(((f.known[image] * height + y) * width + left) * channels, stored)
            places = (filters.at((tap_row * taps + tap) * channels, memory_type(w.dtype)) for tap in range(taps))
            weights = [place.load(memory_type(w.dtype), lanes, mask).convert("zext", element) for place in places]
            uses: dict[int, list[tuple[Variable, Val]]] = {}
            for number, total in enumerate(sums):
                for tap, weight in enumerate(weights):
                    uses.setdefault(number * strides[1] + tap * dilations[1], []).append((total, weight))
            for offset in sorted(uses):
                address = (left + offset).compare("ult", width).select(start.at(channels * offset, stored), zeros)
                value = from_memory(address.load(stored, lanes, mask), x.dtype)
                value = value.convert("sext" if x.dtype.kind == "i" else "zext", element)
                for total, weight in uses[offset]:
                    total.set(_multiply_add(isa, value, weight, total.get()))
    return [total.get() for total in sums]
