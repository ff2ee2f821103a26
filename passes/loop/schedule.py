"""The `schedule` pass."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import graphkiln.dialects.loop.verifier.module  # noqa: F401 - adds the loop level's checks
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.records import SCHEDULE, TUNED, Empty, Schedule
from graphkiln.dialects.loop.target import CpuTarget, Target, target_of
from graphkiln.ir.core import Function, Module
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.analysis.ownership import kernels_in
from graphkiln.passes.loop.cpu import schedule as cpu
from graphkiln.passes.loop.gpu import schedule as gpu
from graphkiln.passes.loop.sharing import Generaliser, Piece
from graphkiln.passes.loop.tuned import apply_tuned, set_schedules


@register_pass("schedule")
def schedule(module: Module) -> None:
    """Choose the tiles, blocking, vector axis, unrolling and threads of each kernel, and write them in `loop.schedule`.

    The module must record its target. A kernel that has a schedule keeps it, so one can be edited in the text.
    One that the module's `loop.tuned` names takes its schedule from there. Kernels that share their code get one
    choice. [Kernels](kernels.md) lists the fields.
    """
    if (target := target_of(module)) is None:
        raise InvalidArgumentError(
            "a schedule is for a target, and the module records none; run target-cpu or target-gpu"
        )
    tuned = module.attrs.pop(TUNED, None)
    for function in module.functions.values():
        if tuned and isinstance(target, CpuTarget):
            apply_tuned(function, target, tuned)
        _schedule_kernels(function, target)


def _schedule_kernels(function: Function, target: Target) -> None:
    generaliser, chosen = Generaliser(target), dict[Hashable, list[dict[str, Any]]]()
    for kernel in kernels_in(function):
        pieces = generaliser.pieces(kernel)  # of every kernel, so that the backend finds the same literals lifted
        if SCHEDULE in kernel.attrs:
            continue
        try:
            for piece in pieces:
                if piece.key not in chosen:
                    chosen[piece.key] = [_choose(piece, nest, target).attribute() for nest in piece.code().nests]
        except OpError as error:
            error.location = error.location or kernel.location
            raise
        set_schedules(kernel, [attribute for piece in pieces for attribute in chosen[piece.key]])


def _choose(piece: Piece, nest: Nest, target: Target) -> Schedule:
    if nest.is_empty:
        return Empty()
    return cpu.choose(nest, target) if isinstance(target, CpuTarget) else gpu.choose(piece, nest, target)
