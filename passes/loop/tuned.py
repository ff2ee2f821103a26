"""Names kernels by what they compute, so that a schedule that was timed in one compilation serves in another."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphkiln.dialects.loop.nests import Nest, listed_nests
from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.records import SCHEDULE, read_schedule
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.ir.core import Function, Module, Operation
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.text.printer import print_module
from graphkiln.passes.analysis.ownership import kernels_in
from graphkiln.passes.loop.sharing import Generaliser, Piece

_DIGITS = 16


@dataclass(eq=False)
class Twins:
    """The kernels of a function that share their code."""

    name: str
    """A digest of that code and of the target."""
    nests: list[Nest]
    kernels: list[Operation] = field(default_factory=list)


def twins_in(function: Function, target: CpuTarget) -> list[Twins]:
    generaliser, by_key, by_name = Generaliser(target), dict[Hashable, Twins](), dict[str, Twins]()
    for kernel in kernels_in(function):
        pieces = generaliser.pieces(kernel)
        if (key := tuple(piece.key for piece in pieces)) not in by_key:
            twins = _named(pieces, target)
            by_key[key] = by_name.setdefault(twins.name, twins)
        by_key[key].kernels.append(kernel)
    return list(by_name.values())


def _named(pieces: Sequence[Piece], target: CpuTarget) -> Twins:
    codes = [piece.code() for piece in pieces]
    texts = [print_module(Module({"main": Function("main", code.body)})) for code in codes]
    facts = ascii((target, texts, [(piece.joined, piece.is_stage) for piece in pieces]))
    return Twins(hashlib.sha256(facts.encode()).hexdigest()[:_DIGITS], [n for code in codes for n in code.nests])


def set_schedules(kernel: Operation, schedules: Sequence[Any]) -> None:
    """The attribute of each of its nests."""
    kernel.attrs[SCHEDULE] = tuple(schedules) if listed_nests(kernel.regions[0]) else schedules[0]


def apply_tuned(function: Function, target: CpuTarget, tuned: Mapping[str, Sequence[Any]]) -> None:
    """Those that are not valid are passed over: they may be another release's, whose schedules had other fields."""
    for twins in twins_in(function, target):
        if len(given := tuned.get(twins.name, ())) != len(twins.nests):
            continue
        with contextlib.suppress(InvalidArgumentError):
            schedules = [read_schedule(x, nest, cpu.KINDS, target).attribute() for x, nest in zip(given, twins.nests)]
            for kernel in (kernel for kernel in twins.kernels if SCHEDULE not in kernel.attrs):
                set_schedules(kernel, schedules)
