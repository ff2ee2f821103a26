"""Takes bands of lines through the stages of a kernel, so that what passes between them stays in a thread's L2 cache.

A stage makes only the lines that later ones are about to read, in the thread's scratch memory. It is given the address
that its whole result would have, so its code is that of any kernel. Lines that the next band reads too are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln.backends.cpu import buffers
from graphkiln.backends.cpu.kernels.tasks import Launch, Launcher, Task
from graphkiln.backends.llvm.code import Function, Variable
from graphkiln.backends.llvm.dims import emit_dim
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.kernels import BAND_BYTES, source_of, stages_in
from graphkiln.dialects.loop.lines import Lines, Reach, stage_lines
from graphkiln.dialects.loop.target import CACHE_LINE
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.runtime.native.abi import Buffer

_PAGE = 4096
_Range: TypeAlias = tuple[Val, Val]


@dataclass(eq=False)
class _Stage:
    result: Value
    lines: Lines
    launch: Launch
    sources: list[tuple[_Stage, Reach]] = field(default_factory=list)

    def line_bytes(self, f: Function) -> Val:
        return emit_dim(f, self.lines.size * self.result.dtype.size)


def emit_depth_first(launcher: Launcher, kernel: Operation, launches: Sequence[Launch]) -> None:
    """The launcher's last argument is the buffer of scratch memory, which is left empty if it cannot grow."""
    f, stages = launcher.f, _stages(kernel, launches)
    *inner, last = stages
    images, lines = launcher.dim(last.lines.images), launcher.dim(last.lines.count)
    passed = launcher.dim(dims.total(s.lines.count * s.lines.size * s.result.dtype.size for s in inner))
    bands = passed.ceildiv(kernel.attrs[BAND_BYTES]).max(1).min(lines)
    bands = launcher.even_blocks(lines, lines.ceildiv(bands.max(1)).max(1), images, 0)

    tallest = {stage: Variable(f.const(0)) for stage in inner}
    with f.loop(0, bands) as band:
        for stage, (first, end) in _needs(stages, band, bands, lambda stage, first, end: first).items():
            if stage is not last:
                tallest[stage].set(tallest[stage].get().max(end - first))
    offsets = [f.const(16 * len(inner))]  # for each, the first line that it holds and the end
    for stage in inner:
        offsets[-1] = offsets[-1].ceildiv(CACHE_LINE) * CACHE_LINE
        offsets.append(offsets[-1] + tallest[stage].get() * stage.line_bytes(f))
    # Every kernel finds a thread's memory in one place, and so in that thread's cache.
    share, buffer = offsets.pop().max(launcher.isa.l2_bytes).ceildiv(_PAGE) * _PAGE, launcher.last_argument
    with f.when(buffers.reserve(f, buffer, share * launcher.threads)):
        f.ret()
    scratch = buffer.word(Buffer.DATA, "ptr")
    with f.loop(0, launcher.threads) as thread:
        f.zero(scratch.at(thread * share), 16 * len(inner))
    task = launcher.share(1, images * bands, 1, [bands, scratch, share, *offsets])
    with task.f.loop(task.begin, task.end) as item:
        _emit_band(task, stages, item)


def _stages(kernel: Operation, launches: Sequence[Launch]) -> list[_Stage]:
    found: dict[Value, _Stage] = {}
    for op, launch in zip(stages_in(kernel.regions[0]), launches, strict=True):
        stage = found[op.result] = _Stage(op.result, stage_lines(op), launch)
        for position, reaches in stage.lines.reaches().items():
            if source := found.get(source_of(op.operands[position])):
                stage.sources += [(source, reach) for reach in reaches if reach is not None]
    return list(found.values())


def _needs(
    stages: Sequence[_Stage], band: Val, bands: Val, first_new: Callable[[_Stage, Val, Val], Val]
) -> dict[_Stage, _Range]:
    """The lines of each stage that a band reads. `first_new` says from which of those on an earlier stage must work."""
    f, last = band.f, stages[-1]
    lines = emit_dim(f, last.lines.count)
    needs = {last: (band * lines // bands, (band + 1) * lines // bands)}
    for stage in reversed(stages):
        first, end = needs[stage]
        first = first if stage is last else first_new(stage, first, end)
        for source, reach in stage.sources:
            step, low, high = (emit_dim(f, dim) for dim in reach)
            size, count = emit_dim(f, source.lines.size).max(1), emit_dim(f, source.lines.count)
            bottom = (step * (end - 1) + high).max(0).ceildiv(size).min(count)
            top = ((step * first + low).max(0) // size).min(bottom)
            others = needs.get(source, (top, bottom))
            needs[source] = top.min(others[0]), bottom.max(others[1])
    return needs


def _emit_band(task: Task, stages: Sequence[_Stage], item: Val) -> None:
    f, (bands, scratch, share, *offsets) = task.f, task.extras
    image, own = item // bands, scratch.at(task.thread * share)
    memory = {stage: (own.at(2 * n, "i64"), own.at(offset)) for n, (stage, offset) in enumerate(zip(stages, offsets))}
    address, starts = {stages[-1].result: task.output}, dict[_Stage, Val]()

    def keep_lines(stage: _Stage, first: Val, end: Val) -> Val:
        (held, data), above, size = memory[stage], image * task.dim(stage.lines.count), stage.line_bytes(f)
        first, end, top, bottom = above + first, above + end, held.word(0), held.word(1)
        start = ((top <= first) & (first < bottom)).select(bottom.min(end), first)
        with f.when(start > first):
            f.move(data, data.at((first - top) * size), (start - first) * size)
        held.set_word(0, first)
        held.set_word(1, end)
        address[stage.result], starts[stage] = data.at(-first * size), start - above
        return starts[stage]

    needs = _needs(stages, item % bands, bands, keep_lines)
    for stage in stages:
        above, (first, end), launch = image * task.dim(stage.lines.count), needs[stage], stage.launch
        operands = (address.get(x) or task.evaluator.arguments[x.index] for x in map(source_of, launch.operands))
        arguments = (*operands, *map(task.dim, launch.extents), above + starts.get(stage, first), above + end)
        f.call(launch.name, "void", f.const(0, "ptr"), address[stage.result], *arguments)
