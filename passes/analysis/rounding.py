"""The one policy for rewrites that change rounding. `docs/numerics.md` lists them.

Such a rewrite asks `Rounding.may_change` about its result. The answer is no under strict numerics, and wherever a last
bit could decide something: where the value goes on, with no product in between, to a step (a comparison, a floor, an
integer cast) or to a pole (a root, a logarithm, a divisor). A rewrite of weights also asks `sums_exactly`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.numerics import compact
from graphkiln.dialects.prim.reductions import ARGSORT
from graphkiln.dialects.prim.rescaling import FMA
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.references import function_references
from graphkiln.passes.analysis.smoothness import COMPARISONS, LowerBounds, is_square, selects_continuously
from graphkiln.passes.prim.canonical.rules import splat

NUMERICS = "gk.numerics"
"""An attribute of a function: `STRICT`, or `DECISIVE` if its caller decides something by its results."""
STRICT, DECISIVE = "strict", "decisive"

_STEPS = {scalars.FLOOR, scalars.CEIL, scalars.ROUND, scalars.REM, scalars.BITCAST, ARGSORT, SUPPRESS}
_POLES = {scalars.SQRT: 0.0, scalars.LOG: 0.0, scalars.LOG1P: -1.0, scalars.LGAMMA: 0.0, scalars.ACOSH: 1.0}
"""Where the domain of each begins."""
_OTHER_EDGES = {scalars.ASIN, scalars.ACOS, scalars.ATANH, scalars.ATAN2}

# A margin is how far a pole's argument is known to stay from it. A step has none.
_NO_MARGIN = -math.inf
_MARGIN_FOR_EXPONENTIALS = 0.0
"""An exponential's error is relative to itself, so a softmax may divide by a sum of them."""
_MARGIN_FOR_SQUARES = 2.0**-20
"""Squared noise is lost beside this, so a normalisation may take the root of a variance and its epsilon."""
_SAFE_MARGIN = 2.0**-4
_EXACT_BITS = 12
"""Half of a float32's, which leaves the other half to the input and the sum."""


class Rounding:
    """What the policy allows in one function of primitives, as it was when this was made."""

    def __init__(self, function: Function) -> None:
        self._is_strict = function.attrs.get(NUMERICS) == STRICT
        self._decisive = set() if self._is_strict else _decisive_values(function)

    def may_change(self, value: Value) -> bool:
        return not self._is_strict and value not in self._decisive


def sums_exactly(weights: Array) -> bool:
    """Whether they are whole numbers or short binary fractions, whose products with whole numbers add up exactly."""
    weights = compact(weights)
    for part in (weights.flat[:64], weights):  # trained weights fail at the first look
        part = part.astype(np.float64)
        scaled = np.ldexp(part, max(_EXACT_BITS - math.frexp(np.abs(part).max(initial=0))[1], 0))
        if (scaled != np.rint(scaled)).any():
            return False
    return True


def pass_on_to_callees(module: Module) -> None:
    """Tell the functions that `main` calls through the host, which are compiled apart, what it needs of them."""
    main = module.main
    calls = [(op, ref) for op in main.body.walk() if op.kind is HOST_CALL for ref in function_references(op)]
    if not calls:
        return
    rounding = Rounding(main)
    for op, callee in calls:
        if main.attrs.get(NUMERICS) == STRICT:
            module.function(callee.name).attrs[NUMERICS] = STRICT
        elif not all(map(rounding.may_change, op.results)):
            module.function(callee.name).attrs[NUMERICS] = DECISIVE


def _decisive_values(function: Function) -> set[Value]:
    least, carried = LowerBounds(), defaultdict[Value, list[Value]](list)
    uses = [(value, _NO_MARGIN) for value in function.results if function.attrs.get(NUMERICS) == DECISIVE]
    for op in function.body.walk():
        uses += _decisions(op, least)
        for target, source in _control_flow(op):
            carried[target].append(source)
    found: set[Value] = set()
    # The least margins go first: they reach furthest, so no value is visited twice.
    for value, margin in sorted(uses, key=lambda use: use[1]):
        pending = [value] if margin < _SAFE_MARGIN else []
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += carried.get(value) or _noisy_operands(value.op, margin)
    return found


def _decisions(op: Operation, least: LowerBounds) -> list[tuple[Value, float]]:
    """The operands in which `op` has a step or a pole, each with its margin."""
    kind = op.kind
    if isinstance(kind, scalars.Scalar) and op.operands[0].dtype.kind in "biuO":
        return []
    if kind in _POLES:
        return [(op.operands[0], least(op.operands[0]) - _POLES[kind])]
    if kind is scalars.DIV:
        return [(op.operands[1], least(op.operands[1]))]
    if kind is scalars.POW:
        exponent = splat(op.operands[1])
        is_polynomial = exponent is not None and exponent >= 0 and exponent % 1 == 0
        return [] if is_polynomial else [(op.operands[0], least(op.operands[0]))]
    if kind in COMPARISONS:
        is_step = not (_tests_finiteness(op) or selects_continuously(op))
    elif kind is HOST_CALL:  # the host may do anything with a number, except that a variable only keeps it
        is_step = "variables" not in op.attrs
    else:
        is_step = kind in _STEPS or kind in _OTHER_EDGES or (kind is scalars.CAST and op.result.dtype.kind in "biu")
    return [(operand, _NO_MARGIN) for operand in op.operands if is_step]


def _tests_finiteness(comparison: Operation) -> bool:
    left, right = comparison.operands
    return left is right or any(splat(side) in (math.inf, -math.inf) for side in (left, right))


def _control_flow(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Each result or argument of a loop or a branch, with a value that flows into it."""
    if op.kind is CASE:
        for branch in op.regions:
            yield from zip(op.results, branch.terminator.operands)
    elif op.kind is WHILE:
        condition, body = op.regions
        for targets in (op.results, condition.arguments, body.arguments):
            yield from zip(targets, op.operands)
            yield from zip(targets, body.terminator.operands)


def _noisy_operands(op: Operation | None, margin: float) -> tuple[Value, ...]:
    """Those whose noise matters, given that of the result does. A product, or its rescaling, adds as much again."""
    if op is None or op.kind in (DOT, CONV, RFFT, FMA):
        return ()
    if op.kind in (scalars.EXP, scalars.SIGMOID) and margin >= _MARGIN_FOR_EXPONENTIALS:
        return ()
    return () if is_square(op) and margin >= _MARGIN_FOR_SQUARES else op.operands
