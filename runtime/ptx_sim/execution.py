"""Runs decoded routines. Threads that are at the same block run it together, and the earliest block goes first."""

from __future__ import annotations

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.ptx_sim import float_ops, integer_ops, matrix_ops, memory_ops, moves  # noqa: F401 - decoders
from graphkiln.runtime.ptx_sim.collective_ops import ALL_LANES, lane_bits
from graphkiln.runtime.ptx_sim.control_flow import Block, Code
from graphkiln.runtime.ptx_sim.decoding import Instruction, Step, decodes
from graphkiln.runtime.ptx_sim.frames import Fault, Frame, PartialFrame, first_guilty
from graphkiln.runtime.ptx_sim.syntax import Statement

Waiting = dict[Block, Array]
"""The threads in front of each block, as ascending positions in the routine's frame."""


def execute(code: Code, whole: Frame) -> None:
    waiting: Waiting = {} if code.entry is None else {code.entry: np.arange(len(whole.threads))}
    while waiting:
        block, positions = _take_ready(code, whole, waiting)
        frame = whole if len(positions) == len(whole.threads) else PartialFrame(whole, positions)
        first_waiting = min((other.rank for other in waiting), default=None)
        ran = set()
        while True:
            ran.add(block)
            outcomes = _run_block(code, block, frame)
            following = outcomes[0][0]
            if len(outcomes) > 1 or following is None:
                break
            if first_waiting is not None and (following.rank >= first_waiting or following.gathers):
                break
            if callable(following.gathers):
                break
            block = following
        if isinstance(frame, PartialFrame) and (code.routine.results or any(target for target, _ in outcomes)):
            frame.write_back(set().union(*(block.exports for block in ran)))
        for target, chosen in outcomes:
            if target is not None:
                arriving = positions[chosen]
                merged = np.concatenate([waiting[target], arriving]) if target in waiting else None
                waiting[target] = arriving if merged is None else np.sort(merged, kind="stable")


def _run_block(code: Code, block: Block, frame: Frame) -> list[tuple[Block | None, Array | slice]]:
    """Gives where the frame's threads go next."""
    if (counts := frame.wave.launch.counts) is not None:
        counts.instructions.update({opcode: n * len(frame.threads) for opcode, n in block.opcodes.items()})
    for step in block.steps:
        try:
            step(frame)
        except Fault as fault:
            raise _report(code, block.statements[step], frame, fault) from None
    if block.choice is None:
        return [(block.successors[0], slice(None))]
    choices = block.choice(frame)
    if choices.dtype == bool:
        taken = np.count_nonzero(choices)
        if taken in (0, len(choices)):
            return [(block.successors[bool(taken)], slice(None))]
        return list(zip(block.successors, (~choices, choices)))
    if (is_wild := choices >= len(block.successors)).any():
        wild = Fault("the index is past the end of the table", first_guilty(frame.threads, is_wild))
        raise _report(code, block.instructions[-1].statement, frame, wild)
    return [(block.successors[index], frame.each(choices) == index) for index in np.unique(choices)]


def _take_ready(code: Code, whole: Frame, waiting: Waiting) -> tuple[Block, Array]:
    for block in sorted(waiting, key=lambda block: block.rank):
        positions = waiting[block]
        if block.gathers is None or len(waiting) == 1:
            return block, waiting.pop(block)
        elsewhere = whole.threads[np.concatenate([others for b, others in waiting.items() if b is not block])]
        is_ready = _has_gathered(block, PartialFrame(whole, positions), elsewhere)
        if is_ready.all():
            return block, waiting.pop(block)
        if is_ready.any():
            waiting[block] = positions[~is_ready]
            return block, positions[is_ready]
    stuck, *others = sorted(waiting, key=lambda block: block.rank)
    lines = ", ".join(str(block.instructions[0].statement.line) for block in others)
    fault = Fault(
        f"deadlock: the threads that it waits for wait at line {lines}", int(whole.threads[waiting[stuck][0]])
    )
    raise _report(code, stuck.instructions[0].statement, whole, fault)


def _has_gathered(block: Block, frame: Frame, elsewhere: Array) -> Array:
    """Which threads need none of those `elsewhere`. Nobody waits for a thread that has exited."""
    wave = frame.wave
    if block.gathers == "block":
        return ~np.isin(frame.threads // wave.block_lanes, elsewhere // wave.block_lanes, kind="table")
    members = block.gathers(frame) if callable(block.gathers) else np.uint32(ALL_LANES)
    is_ready: Array = lane_bits(elsewhere, wave.size // 32)[frame.threads >> 5] & members == 0
    return is_ready


def _report(code: Code, statement: Statement, frame: Frame, fault: Fault) -> InternalError:
    who = "" if fault.thread is None else f", in {frame.wave.describe(fault.thread)}"
    text = " ".join(statement.text.split())
    return InternalError(f"{fault} ({code.routine.name}, line {statement.line}: `{text}`{who})")


@decodes("call")
def _call(i: Instruction) -> Step:
    i.take("uni")
    operands = list(i.expect(1, 2, 3))
    results = i.elements(operands.pop(0)) if operands[0][0] == "(" else []
    callee = i.callee(operands[0]) or i.reject(f"{operands[0]} is not defined in this module, or is recursive")
    i.needs.callees.append(callee)
    given, taken = ([i.variable(name) for name in names] for names in (i.elements((*operands, "()")[1]), results))
    declared = callee.routine.parameters, callee.routine.results
    for ours, theirs in zip((given, taken), declared):
        if [(v.space, v.size) for v in ours] != [(v.space, v.size) for v in theirs]:
            i.reject(f"these are not the parameters of {callee.routine.name}")
    i.reads.update(variable.key for variable in given)
    i.writes.update(variable.key for variable in taken)
    for variable in declared[1]:
        callee.needs.blanks.setdefault(variable.key, i.needs.blanks[taken[declared[1].index(variable)].key])

    def call(frame: Frame) -> None:
        inner = Frame(frame.wave, frame.threads, callee.needs.blanks)
        inner.update((parameter.key, frame[argument.key]) for parameter, argument in zip(declared[0], given))
        execute(callee, inner)
        frame.update((variable.key, inner[result.key]) for variable, result in zip(taken, declared[1]))

    return call
