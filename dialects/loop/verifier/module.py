"""Checks the loop level of a module against its target. Importing this adds it to the verifier."""

from __future__ import annotations

from collections.abc import Collection

from graphkiln.dialects.loop.kernels import (
    APART,
    ARENA,
    BAND_BYTES,
    BUFFERS,
    CONSUMES,
    ITERATION,
    KERNEL,
    SLOTS,
    STAGE,
    UNROUNDED,
    is_in_kernel,
    stages_in,
)
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules import cpu, gpu
from graphkiln.dialects.loop.schedules.records import SCHEDULE, TUNED, read_schedule, schedules_of
from graphkiln.dialects.loop.target import TARGET, CpuTarget, Target, target_of
from graphkiln.dialects.loop.verifier.buffers import verify_plan
from graphkiln.dialects.loop.verifier.kernels import require_for_target, verify_body, verify_stages
from graphkiln.dialects.prim.control import WHILE
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.ir.attributes import Attributes
from graphkiln.ir.core import Module, Operation
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.kinds import hint_for
from graphkiln.ir.types import BF16, F16, ListType
from graphkiln.ir.verifier import register_module_check

_LOWER = ("prim.", "loop.")


@register_module_check
def verify_loop_level(module: Module) -> None:
    _require_known(module.attrs, (TARGET, TUNED), "a module")
    tuned = module.attrs.get(TUNED, {})
    are_lists = isinstance(tuned, dict) and all(isinstance(schedules, tuple) for schedules in tuned.values())
    require(are_lists, f"{TUNED} must be a dictionary of lists of schedules")
    target = target_of(module)
    for function in module.functions.values():
        op = function.body.terminator
        try:
            for op in function.body.walk():  # which ends at the terminator, where the function's own faults are shown
                if op.kind.may_bind:  # else a file chooses the attributes' names
                    _verify_operation(op, target)
            _require_known(function.attrs, (ARENA, SLOTS, BUFFERS), "a function")
            verify_plan(function)
        except OpError as error:
            error.location = error.location or op.location
            raise


def _require_known(attrs: Attributes, known: Collection[str], owner: str) -> None:
    for name in attrs:
        if name.startswith(_LOWER) and name not in known:
            raise InvalidArgumentError(f"{owner} takes no attribute {name}{hint_for(name, known)}")


def _verify_operation(op: Operation, target: Target | None) -> None:
    attrs = op.attrs
    own = (SCHEDULE, BAND_BYTES) if op.kind is KERNEL else (ITERATION,) if op.kind is WHILE else ()
    _require_known(attrs, (BUFFERS, CONSUMES, APART, UNROUNDED, *own), op.name)
    for mark in (APART, UNROUNDED):
        require(attrs.get(mark) is None or attrs[mark] is True, f"{mark} is a mark; give it no value, or true")
    if UNROUNDED in attrs:
        is_narrow = isinstance(op.kind, Scalar) and op.result.dtype in (F16, BF16)
        require(is_narrow, f"{UNROUNDED} is for a scalar operation that gives 16-bit floats")
    if CONSUMES in attrs:
        lists = [position for position, x in enumerate(op.operands) if isinstance(x.type, ListType)]
        are_lists = isinstance(attrs[CONSUMES], tuple) and all(type(i) is int and i in lists for i in attrs[CONSUMES])
        require(are_lists, f"{CONSUMES} must list positions of operands that are lists")
    if ITERATION in attrs:
        is_bound = isinstance(attrs[ITERATION], Symbol) and attrs[ITERATION] in op.binds
        require(is_bound, f"{ITERATION} must be one of the symbols that the loop binds")
    if target is not None:
        require_for_target(op, target)
    if op.kind is STAGE:
        require(
            op.parent is not None and is_in_kernel(op) and op in stages_in(op.parent),
            "a stage belongs in a kernel that ends with one",
        )
    if op.kind is KERNEL:
        nests = verify_stages(op) if stages_in(op.regions[0]) else verify_body(op.regions[0])
        if SCHEDULE in attrs:
            _verify_schedules(op, nests, target)


def _verify_schedules(kernel: Operation, nests: list[Nest], target: Target | None) -> None:
    if target is None:
        raise InvalidArgumentError(f"a {SCHEDULE} is for one target, so the module needs a {TARGET}")
    for nest, attribute in zip(nests, schedules_of(kernel)):
        read_schedule(attribute, nest, cpu.KINDS if isinstance(target, CpuTarget) else gpu.KINDS, target)
