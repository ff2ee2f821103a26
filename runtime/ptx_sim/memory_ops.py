"""Loads, stores, atomics and asynchronous copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import F32, PRED, U32, U64, Type, raw
from graphkiln.runtime.ptx_sim.decoding import Instruction, Step, decodes, literal
from graphkiln.runtime.ptx_sim.frames import Fault, Frame, first_guilty
from graphkiln.runtime.ptx_sim.moves import side_by_side
from graphkiln.runtime.ptx_sim.rounding import flushed
from graphkiln.runtime.ptx_sim.wave import WINDOWS, PendingCopy

# Threads take turns here, so ordering and caching make no difference to a result.
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES = ("cta", "gpu", "sys", "gl")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
_PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_EVICTIONS = ("L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate")

_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": lambda old, value: old + value,
    "min": min,
    "max": max,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "exch": lambda old, value: value,
    "cas": lambda old, expected, value: value if old == expected else old,
    "inc": lambda old, limit: old + 1 if old < limit else old * 0,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
}


def site_of(i: Instruction) -> str:
    return f"line {i.statement.line}: {' '.join(i.statement.text.split())}"


def state_space(i: Instruction, size: int, *allowed: str) -> str:
    """Empty for a generic address."""
    space = i.take(*allowed, "shared::cta").removesuffix("::cta")
    if space in ("", "shared"):
        i.needs.narrowest_shared_access = min(i.needs.narrowest_shared_access, size)
    return space


def _shape(i: Instruction) -> tuple[Type, int]:
    for hints in (_ORDERS, _SCOPES, _CACHE_OPERATORS, _PREFETCH_SIZES, _EVICTIONS):
        i.take(*hints)
    count, type_ = int(i.take("v2", "v4")[1:] or 1), i.type()
    if type_ == PRED or type_.packed or type_.size * count > 16:
        i.reject("memory cannot be accessed with this type")
    return type_, count


def _parameter(i: Instruction, operand: str, size: int) -> tuple[str, slice]:
    """A parameter is a register with a row of bytes for each thread."""
    name, _, offset = (part.strip() for part in operand[1:-1].partition("+"))
    variable, start = i.variable(name), int(offset or "0", 0)
    if variable.space != "param" or not 0 <= start <= variable.size - size:
        i.reject("expected the name of a parameter, and an offset inside it")
    i.reads.add(variable.key)
    return variable.key, slice(start, start + size)


@decodes("ld", "ldu")
def _load(i: Instruction) -> Step:
    (type_, count), (destination, place), site = _shape(i), i.expect(2), site_of(i)
    size = type_.size * count
    writers = [i.target(name, type_, may_be_wider=True) for name in i.elements(destination, count)]
    fetch: Callable[[Frame], Array]
    if i.take("param", "param::entry", "param::func"):
        key, span = _parameter(i, place, size)
        fetch = lambda frame: frame[key][:, span]  # noqa: E731
    else:
        space, address = state_space(i, size, *WINDOWS), i.address(place)
        i.take(*("nc",) * (space == "global"))
        fetch = lambda frame: frame.wave.load(space, address(frame), size, frame.threads, site)  # noqa: E731

    def load(frame: Frame) -> None:
        for write, column in zip(writers, fetch(frame).view(type_.dtype).T):
            write(frame, column)

    return load


@decodes("st")
def _store(i: Instruction) -> Step:
    (type_, count), (place, origin), site = _shape(i), i.expect(2), site_of(i)
    size = type_.size * count
    readers = [i.source(name, type_, may_be_wider=True) for name in i.elements(origin, count)]
    if i.take("param", "param::func"):
        key, span = _parameter(i, place, size)
        i.writes.add(key)

        def set_parameter(frame: Frame) -> None:
            frame[key] = content = frame.each(frame[key]).copy()
            content[:, span] = side_by_side([read(frame) for read in readers]).view(np.uint8)

        return set_parameter
    space, address = state_space(i, size, "global", "shared", "local"), i.address(place)

    def store(frame: Frame) -> None:
        values = frame.each(side_by_side([read(frame) for read in readers]))
        frame.wave.store(space, address(frame), size, values, frame.threads, site)

    return store


@decodes("cvta")
def _convert_address(i: Instruction) -> Step:
    is_to_space, window, type_ = i.take("to"), np.uint64(WINDOWS[i.need(*WINDOWS)]), i.type("u64")
    return i.compute((lambda address: address - window) if is_to_space else (lambda a: a + window), type_, type_)


@decodes("membar", "fence")
def _fence(i: Instruction) -> Step:
    i.take(*_ORDERS)
    i.need(*_SCOPES)
    return lambda frame: None


@decodes("atom", "red")
def _atomic(i: Instruction) -> Step:
    i.take(*_ORDERS)
    i.take(*_SCOPES)
    i.take("noftz")
    name, type_, site = i.need(*_ATOMICS), i.type(), site_of(i)
    if type_.packed or type_.bits < 16 or (type_.kind == "f" and name != "add"):
        i.reject("the simulator has no such atomic")
    space, combine = state_space(i, type_.size, "global", "shared"), _ATOMICS[name]
    operands = list(i.expect(2 + (i.opcode == "atom") + (name == "cas")))
    write = i.target(operands.pop(0) if i.opcode == "atom" else "_", type_)
    address, readers = i.address(operands[0]), [i.source(operand, type_) for operand in operands[1:]]

    def atomic(frame: Frame) -> None:
        values = [frame.each(read(frame)) for read in readers]
        olds = np.empty(len(frame.threads), type_.dtype)
        for where, addresses, chosen in frame.wave.by_space(space, address(frame), frame.threads):
            words, cells = frame.wave.update(where, addresses, type_.size, frame.threads[chosen], site)
            flushes = type_ == F32 and where == "global"
            operands = [flushed(v[chosen]) if flushes else v[chosen] for v in values]
            olds[chosen] = _in_turn(combine, words.view(type_.dtype), cells, operands)
            if flushes:
                words[cells] = flushed(words[cells].view(np.float32)).view(raw(32))
        write(frame, olds)

    return atomic


def _in_turn(combine: Callable[..., Any], words: Array, cells: Array, operands: list[Array]) -> list[Any]:
    olds = []
    for cell, *values in zip(cells.tolist(), *operands):
        olds.append(old := words[cell])
        words[cell] = combine(old, *values)
    return olds


@decodes("cp")
def _copy_asynchronously(i: Instruction) -> Step:
    """The bytes arrive only when they are waited for, and until then the destination is uninitialised."""
    i.need("async")
    if control := i.take("commit_group", "wait_group", "wait_all"):
        allowed = [i.source(operand, U32) for operand in i.expect(int(control == "wait_group"))]

        def commit_or_wait(frame: Frame) -> None:
            if control != "wait_group":
                frame.wave.committed_groups[frame.threads] += 1
            if control != "commit_group":
                _finish_copies(frame, int(allowed[0](frame)[0]) if allowed else 0)

        return commit_or_wait
    level, operands, site = i.need("ca", "cg"), i.expect(3, 4), site_of(i)
    count = literal(operands[2], U64)
    size = 0 if count is None else int(count[0])
    if size not in ((4, 8, 16) if level == "ca" else (16,)) or not state_space(i, size, "shared"):
        i.reject("cp.async copies 16 bytes, or with .ca also 4 or 8, to .shared")
    i.need("global")
    i.take(*_PREFETCH_SIZES)
    target, origin = i.address(operands[0]), i.address(operands[1])
    last = operands[3] if len(operands) == 4 else str(size)
    ignores = literal(last, U32) is None and i.variable(last.lstrip("!")).type == PRED
    length = i.source(last, PRED if ignores else U32)

    def start(frame: Frame) -> None:
        wave, threads, addresses = frame.wave, frame.threads, frame.each(target(frame))
        lengths = frame.each(size * ~length(frame) if ignores else length(frame))
        values = _read_prefixes(frame, frame.each(origin(frame)), lengths, size, site)
        wave.store("shared", addresses, size, None, threads, site)
        wave.pending_copies.append(PendingCopy(threads, wave.committed_groups[threads], addresses, values))

    return start


def _read_prefixes(frame: Frame, addresses: Array, lengths: Array, size: int, site: str) -> Array:
    """`size` bytes for each thread, of which the first `lengths` come from memory and the rest are zero."""
    wave, threads = frame.wave, frame.threads
    if (too_long := lengths > size).any():
        raise Fault(f"the source size is over the copy's {size} bytes", first_guilty(threads, too_long))
    values = np.zeros((len(threads), size), np.uint8)
    if (whole := lengths == size).any():
        values[whole] = wave.load("global", addresses[whole], size, threads[whole], site).view(np.uint8)
    if (partial := ~whole & (lengths > 0)).any():
        wave.locate("global", "read", addresses[partial], size, threads[partial], site)
        for byte in range(int(lengths[partial].max())):
            chosen = partial & (lengths > byte)
            values[chosen, byte] = wave.load("global", addresses[chosen] + byte, 1, threads[chosen])[:, 0]
    return values


def _finish_copies(frame: Frame, newest_allowed: int) -> None:
    wave, remaining = frame.wave, []
    first_pending = np.zeros(wave.size, np.int64)
    first_pending[frame.threads] = wave.committed_groups[frame.threads] - newest_allowed
    for copy in wave.pending_copies:
        is_due = copy.groups < first_pending[copy.threads]
        if is_due.any():
            wave.store(
                "shared", copy.addresses[is_due], copy.values.shape[1], copy.values[is_due], copy.threads[is_due]
            )
            copy = PendingCopy(*(array[~is_due] for array in copy))
        if len(copy.threads):
            remaining.append(copy)
    wave.pending_copies = remaining
