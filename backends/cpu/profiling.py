"""The counters that code compiled for profiling keeps around each kernel call."""

from __future__ import annotations

from graphkiln.backends.cpu.frame import Frame
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.work import bytes_of, flops_of
from graphkiln.ir.core import Operation
from graphkiln.runtime.native.abi import Context
from graphkiln.runtime.native.profile import COUNTERS_START, EVENT_WORDS, MOST_EVENTS, SITE_WORDS


def read_clock(frame: Frame) -> Val:
    return frame.f.call("llvm.readcyclecounter", "i64")


def record_call(frame: Frame, site: int, kernel: Operation, started: Val) -> None:
    """See `runtime.profile` for the layout."""
    ended, words = read_clock(frame), frame.context.word(Context.CYCLES, "ptr")
    amounts = (ended - started, frame.dim(1), frame.dim(flops_of(kernel)), frame.dim(bytes_of(kernel)))
    for position, amount in enumerate(amounts, COUNTERS_START + site * SITE_WORDS):
        words.set_word(position, words.word(position) + amount)
    count = words.word(0)
    for position, item in enumerate((frame.dim(site), started, ended), 1):
        words.set_word(count * EVENT_WORDS + position, item)
    words.set_word(0, (count + 1).min(MOST_EVENTS))
