"""Generates the code for formulas, on scalars or across the lanes of one loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Function, Variable
from graphkiln.backends.llvm.dims import emit_dim
from graphkiln.backends.llvm.scalars import apply_scalar, combine
from graphkiln.backends.llvm.values import Operand, Val, bits_of
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Apply, Formula, Indexed, Literal, Load, Position, Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.strides import is_scattered, lane_stride, natural_width
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Call, Dim, Symbol
from graphkiln.ir.types import DType
from graphkiln.passes.loop.cpu import tuning

_STEPS_IN_A_PARTIAL_SUM = 256
"""Long sums are added up in blocks, so that small terms are not lost against a large total."""
_BYTES_WITH_TRUNCATING_STORES = 64
_LANE = Symbol("lane")


class Lanes(NamedTuple):
    """The loop that is spread over a vector. Its variable holds lane 0's position, a multiple of `width`."""

    loop: Loop
    width: int
    mask: Val | None


def bind_loops(loops: Sequence[Loop], flat: Val) -> None:
    """Give the loops the positions that they have at step `flat` of the whole nest."""
    for loop in reversed(loops[1:]):
        count = emit_dim(flat.f, loop.count)
        flat.f.known[loop], flat = flat % count, flat // count
    flat.f.known.update(zip(loops[:1], [flat]))


class Evaluator:
    """`arguments` point to the kernel's operands. With `vector_bytes` of 0, all code is scalar."""

    def __init__(self, f: Function, arguments: Sequence[Val], vector_bytes: int) -> None:
        self.f = f
        self.arguments = arguments
        self.vector_bytes = vector_bytes
        self.lanes: Lanes | None = None
        self.unrolls: Mapping[Operation | None, int] = {}
        """For the source of each reduction, the registers in a step along it."""
        self.stored: dict[Formula, Callable[[], Val]] = {}
        """How to get the formulas whose values are already somewhere."""
        self.after_step: dict[Formula, tuple[Formula, Callable[[Val], None]]] = {}
        """For a reduction, a formula whose value in each step is wanted, and who wants it."""

    @property
    def mask(self) -> Val | None:
        return self.lanes.mask if self.lanes else None

    def value(self, formula: Formula) -> Val:
        known = self.f.known
        if formula not in known:
            known[formula] = self.stored[formula]() if formula in self.stored else self._compute(formula)
        return known[formula]

    def hoist(self, roots: Iterable[Formula]) -> None:
        """Compute now all that the loops entered so far decide."""
        known = self.f.known

        def ready(formula: Formula) -> bool:
            return all(loop in known for loop in formula.loops)

        for formula in formulas.walk(roots, lambda f: not ready(f) and f not in self.stored):
            if ready(formula):
                self.value(formula)
            elif isinstance(formula, Indexed):
                for atom in dims.atoms_of(formula.dim):
                    if isinstance(atom, Call) and all(symbol in known for symbol in atom.symbols):
                        emit_dim(self.f, atom)

    def widths(self, roots: Iterable[Formula], unroll: int) -> tuple[int, int]:
        """The lanes for the bulk of a loop, which takes `unroll` registers in a step, and for its end."""
        natural = natural_width(roots, self.vector_bytes)
        return unroll * natural, natural

    def sweep(self, loop: Loop, widths: tuple[int, int], begin: Operand, end: Operand) -> Iterator[int]:
        """Emit the block once for each kind of step through `[begin, end)`, giving its width.

        `begin` is a multiple of the bulk width, and so is `end` unless it is the loop's count.
        """
        f, outer = self.f, self.lanes
        width = widths[0]
        left = loop.count % width if isinstance(loop.count, int) else 0 if width == 1 else None
        split = f.integer(end) - (0 if left == 0 else f.integer(end) % width)
        if not dims.known_le(loop.count + 1, width):
            with f.loop(begin, split, width) as position:
                f.known[loop], self.lanes = position, Lanes(loop, width, None) if width > 1 else outer
                yield width
        if left != 0:
            width = end_width(loop, widths)
            with f.loop(split, end, width) as position:
                mask = None if left == width else self.first_lanes(left or f.integer(end) - position, width)
                f.known[loop], self.lanes = position, Lanes(loop, width, mask) if width > 1 else outer
                yield width
        self.lanes = outer

    def first_lanes(self, count: Val | int, width: int) -> Val:
        if isinstance(count, int):
            return self.f.vector([lane < count for lane in range(width)], "i1")
        return self.f.vector(range(width), "i32") < count.min(width).convert("trunc", "i32")

    def load(self, base: Val, offset: Dim, dtype: DType, guard: Val | None = None) -> Val:
        return formats.from_memory(self._load(base, offset, formats.memory_type(dtype), guard), dtype)

    def store(self, base: Val, offset: Dim, dtype: DType, value: Val) -> None:
        element, value = formats.memory_type(dtype), formats.to_memory(value, dtype)
        if self.lanes is None:
            base.at(self.dim(offset), element).store(value)
            return
        loop, width, mask = self.lanes
        place = emit_dim(self.f, offset) if lane_stride(offset, loop, width) == 1 else self.dim(offset).splat(width)
        if mask is not None and not value.is_float and self.vector_bytes == _BYTES_WITH_TRUNCATING_STORES:
            mask = _hidden(mask)
        base.at(place, element).store(value.splat(width), mask)

    def dim(self, dim: Dim) -> Val:
        """The value of `dim` in each lane."""
        self._bind_picks(dim)
        if self.lanes is None or self.lanes.loop not in dims.symbols_of(dim):
            return emit_dim(self.f, dim)
        self.f.known.setdefault(_LANE, self.f.vector(range(self.lanes.width)))
        return emit_dim(self.f, dims.substitute(dim, {self.lanes.loop: self.lanes.loop + _LANE}))

    def _bind_picks(self, dim: Dim) -> None:
        for pick in formulas.picks_in(dim):
            if pick not in self.f.known:
                index = self.value(pick.formula).resize("i64", signed=pick.formula.dtype.kind == "i")
                self.f.known[pick] = index.min(emit_dim(self.f, pick.last)).max(0)

    def _load(self, base: Val, offset: Dim, element: str, guard: Val | None) -> Val:
        f = self.f
        self._bind_picks(offset)

        def first() -> Val:
            address = base.at(emit_dim(f, offset), element)
            size = (self.lanes.width if self.lanes else 1) * bits_of(element) // 8
            return address if guard is None else guard.select(address, f.symbol(f.module.zeros(size)))

        if self.lanes is None:
            return first().load(element)
        loop, width, mask = self.lanes
        stride = lane_stride(offset, loop, width)
        if guard is not None and (guard.lanes > 1 or is_scattered(stride) or not isinstance(stride, int)):
            mask, guard = (guard if mask is None else guard & mask).splat(width), None
            mask = _hidden(mask) if width * bits_of(element) > 8 * self.vector_bytes else mask
        elif stride == 0:
            return first().load(element)
        if stride == 1:
            return first().load(element, width, mask)
        if mask is None and isinstance(stride, int) and 0 < abs(stride) <= tuning.WIDEST_SHUFFLED_STRIDE:
            span, lowest = abs(stride) * (width - 1) + 1, min(stride * (width - 1), 0)
            whole = 1 << (span - 1).bit_length()
            covered = (
                first()
                .at(lowest, element)
                .load(element, whole, self.first_lanes(span, whole) if span < whole else None)
            )
            return covered.pick([lane * stride - lowest for lane in range(width)])
        if stride is None or isinstance(stride, int):
            return base.at(self.dim(offset).splat(width), element).load(element, width, mask)
        # A stride that only run time knows is nearly always 1, or 0 from broadcasting.
        step, result = emit_dim(f, stride), Variable(f.const(0, element, width))
        with f.when(step.eq(1)):
            result.set(first().load(element, width, mask))
        repeats = step.eq(0) if mask is self.lanes.mask else f.const(0, "i1")
        with f.when(repeats):
            result.set(first().load(element))
        with f.when(step.ne(1) & ~repeats):
            result.set(base.at(self.dim(offset), element).load(element, width, mask))
        return result.get()

    def _compute(self, formula: Formula) -> Val:
        if isinstance(formula, Reduction):
            return self._reduce(formula)
        operands = [self.value(operand) for operand in formula.operands]
        if isinstance(formula, Apply):
            dtype = formula.dtype if formula.rounds else compute_dtype(formula.dtype)
            return apply_scalar(formula.scalar.mnemonic, operands, formula.operands[-1].dtype, dtype)
        if isinstance(formula, Load):
            return self.load(self.arguments[formula.argument], formula.dim, formula.dtype, *operands)
        if isinstance(formula, Literal):
            return formats.literal(self.f, formula.value, formula.dtype)
        assert isinstance(formula, Position)
        return self.dim(formula.dim)

    def _reduce(self, reduction: Reduction) -> Val:
        outer = self.lanes
        if outer is not None and outer.loop in reduction.loops:
            total = self._accumulate(reduction, reduction.over, outer.width, (1, 1))
        else:
            self.lanes = None
            widths = self.widths(reduction.operands, self.unrolls[reduction.source]) if reduction.over else (1, 1)
            width = end_width(reduction.over[-1], widths) if reduction.over else 1
            total = _fold(reduction, self._accumulate(reduction, reduction.over, width, widths), 1)
            self.lanes = outer
        return formats.rounded(total, reduction.dtype)

    def _identity(self, reduction: Reduction, width: int) -> Val:
        identity = COMBINERS[reduction.combiner].identity(reduction.dtype)
        return formats.literal(self.f, identity, reduction.dtype).splat(width)

    def _accumulate(self, reduction: Reduction, over: Sequence[Loop], width: int, widths: tuple[int, int]) -> Val:
        """The total over these loops, in `width` lanes. The last loop steps by `widths`."""
        f, body = self.f, reduction.operands[0]
        if not over:
            return combine(reduction.combiner, self._identity(reduction, width), self.value(body), body.dtype)
        loop, steps = over[0], widths if len(over) == 1 else (1, 1)
        self.hoist([body])

        def span(begin: Operand, end: Operand) -> Val:
            result = self._identity(reduction, width)
            totals = {n: Variable(self._identity(reduction, max(n, width))) for n in {steps[0], end_width(loop, steps)}}
            for step in self.sweep(loop, steps, begin, end):
                before = totals[step].get()
                term = self.value(body) if len(over) == 1 else self._accumulate(reduction, over[1:], width, widths)
                after = combine(reduction.combiner, before, term, body.dtype)
                mask = self.lanes.mask if self.lanes is not None and self.lanes.loop is loop else None
                totals[step].set(after if mask is None else mask.select(after, before))
                if reduction in self.after_step:
                    wanted, receive = self.after_step[reduction]
                    receive(self.value(wanted))
            for number, total in enumerate(totals.values()):
                part = _fold(reduction, total.get(), width)
                result = combine(reduction.combiner, result, part, body.dtype) if number else part
            return result

        count, block = emit_dim(f, loop.count), _STEPS_IN_A_PARTIAL_SUM * steps[0]
        if reduction.combiner != "add" or body.dtype.kind not in "fc" or dims.known_le(loop.count, block):
            return span(0, count)
        total = Variable(self._identity(reduction, width))
        with f.loop(0, count, block) as begin:
            total.set(combine("add", span(begin, (begin + block).min(count)), total.get(), body.dtype))
        return total.get()


def _hidden(mask: Val) -> Val:
    """The same mask, of which LLVM 22 can tell nothing. It goes wrong on two kinds that it sees into.

    With one true lane in a store that truncates, it stores that lane untruncated, over the next. With a whole register
    of false lanes in a load of several, it may load them all.
    """
    return mask.convert("sext", "i32").bitcast("float").intrinsic("arithmetic.fence").bitcast("i32") < 0


def end_width(loop: Loop, widths: tuple[int, int]) -> int:
    """The lanes of a sweep's last steps."""
    left = loop.count % widths[0] if isinstance(loop.count, int) else 0
    return 1 << (left - 1).bit_length() if left else widths[1]


def _fold(reduction: Reduction, totals: Val, width: int) -> Val:
    return totals.fold(lambda low, high: combine(reduction.combiner, low, high, reduction.dtype), width)
