"""Generates one thread's code for formulas, at several points of the loop nest at once.

Equal operations on equal values are emitted once. So what the points have in common is shared, and a row that fits in
registers is read once however many reductions pass over it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Hashable, Mapping, Sequence

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import apply_scalar, combine
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.approximations import for_16_bits
from graphkiln.backends.ptx.kernels.points import Point, Team
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Apply, Formula, Indexed, Literal, Load, Picked, Position, Reduction
from graphkiln.dialects.loop.nests import Store
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Atom, Dim, Symbol
from graphkiln.ir.types import F32, F64

_ROUNDS_IN_A_PARTIAL_SUM = 256
"""Long sums are added up in blocks, so that small terms are not lost against a large total."""
_MOVES = (scalars.SELECT, scalars.BITCAST, scalars.REAL, scalars.IMAG, scalars.COMPLEX)

_Values = dict[Formula, list[Val]]


class Evaluator:
    """`steps` has, for the source of each reduction, the terms to take at once and the most to write out.

    `counter` is that of a hot loop around the code.
    """

    def __init__(
        self, f: Kernel, steps: Mapping[Operation | None, tuple[int, int]] | None = None, counter: Symbol | None = None
    ) -> None:
        self.f = f
        self._counter = counter
        self._steps = steps or {}
        self._picks: dict[Hashable, Symbol] = {}

    def values(
        self, formula: Formula, points: Sequence[Point], given: Mapping[Formula, list[Val]] | None = None
    ) -> list[Val]:
        """The formula at each point. `given` has the values of those that are computed elsewhere."""
        return self._evaluate([formula], points, dict(given or {}))[formula]

    def store(self, store: Store, points: Sequence[Point], given: Mapping[Formula, list[Val]] | None = None) -> None:
        found = self._evaluate([store.value], points, dict(given or {}))
        places = [
            Access(self._offset(store.place, points, number, found), self.validity(point))
            for number, point in enumerate(points)
        ]
        write(self.f, self.f.outputs[0], places, [formats.to_memory(x, store.value.dtype) for x in found[store.value]])

    def validity(self, point: Point) -> Val | None:
        return self.f.all_of(*(step.valid for step in point.values()))

    def accesses(self, load: Load, points: Sequence[Point]) -> list[Access]:
        """Where `load` reads for each point."""
        return self._accesses(load, points, self._evaluate(formulas.inputs_of(load), points, {}))

    def reduce_together(self, reduction: Reduction, point: Point, team: Team) -> None:
        """Have the team compute the reduction, for later use. All of its members must get here."""
        self._reduce(reduction, [point], team)

    def _evaluate(self, roots: Sequence[Formula], points: Sequence[Point], found: _Values) -> _Values:
        for formula in formulas.walk(roots, lambda item: not isinstance(item, Reduction) and item not in found):
            if formula not in found:
                found[formula] = self._compute(formula, points, found)
        return found

    def _compute(self, formula: Formula, points: Sequence[Point], found: _Values) -> list[Val]:
        match formula, self._counter:
            case Apply(scalar=scalars.LE, operands=(Position(dim=0), Position() as margin)), Symbol() as counter:
                margins = (self._offset(margin, points, number, found) for number in range(len(points)))
                return [self.f.is_natural(margin, counter) for margin in margins]
        if isinstance(formula, Apply):
            return [self._apply(formula, operands) for operands in zip(*(found[x] for x in formula.operands))]
        if isinstance(formula, Literal):
            return [formats.literal(self.f, formula.value, formula.dtype)] * len(points)
        if isinstance(formula, Load):
            return self._load(formula, self._accesses(formula, points, found))
        if isinstance(formula, Reduction):
            return self._reduce(formula, points, Team(self.f))
        assert isinstance(formula, Position)
        return [self.f.dim(self._offset(formula, points, number, found)) for number in range(len(points))]

    def _apply(self, formula: Apply, operands: Sequence[Val]) -> Val:
        source = formula.operands[-1].dtype
        dtype = formula.dtype if formula.rounds else compute_dtype(formula.dtype)
        key = (formula.scalar, source, dtype, *(operand.ref for operand in operands))
        if key not in self.f.known and (quicker := for_16_bits(formula)):
            self.f.known[key] = formats.rounded(quicker(*operands), dtype)
        elif key not in self.f.known:
            prepare = (lambda x: x) if formula.scalar in _MOVES else self._flushed
            result = apply_scalar(formula.scalar.mnemonic, [prepare(x) for x in operands], source, dtype)
            self.f.known[key] = prepare(result)
        return self.f.known[key]

    def _flushed(self, x: Val) -> Val:
        """With zero for an f64 denormal. The hardware does that only for f32."""
        if x.element != "double":
            return x
        known = self.f.known
        if ("flushed", x.ref) not in known:
            flushed = (abs(x) < sys.float_info.min).select(x.like(0.0).intrinsic("copysign", x), x)
            known["flushed", x.ref] = known["flushed", flushed.ref] = flushed
        return known["flushed", x.ref]

    def _offset(self, formula: Indexed, points: Sequence[Point], number: int, found: _Values) -> Dim:
        values: dict[Atom, Dim] = {loop: step.position for loop, step in points[number].items()}
        for pick in formulas.picks_in(formula.dim):
            values[pick] = self._pick(pick, found[pick.formula][number])
        return dims.substitute(formula.dim, values)

    def _pick(self, pick: Picked, chosen: Val) -> Symbol:
        symbol = self._picks.setdefault((chosen.ref, pick.formula.dtype, pick.last), Symbol("picked"))
        if symbol not in self.f.known:
            index = chosen.resize("i64", signed=pick.formula.dtype.kind == "i")
            self.f.known[symbol] = index.min(self.f.dim(pick.last)).max(0)
        return symbol

    def _accesses(self, load: Load, points: Sequence[Point], found: _Values) -> list[Access]:
        return [
            Access(
                self._offset(load, points, number, found),
                self.f.all_of(*(found[x][number] for x in load.operands), *(point[loop].valid for loop in load.loops)),
            )
            for number, point in enumerate(points)
        ]

    def _load(self, load: Load, accesses: Sequence[Access]) -> list[Val]:
        f = self.f
        missing = [access for access in dict.fromkeys(accesses) if (load.argument, access) not in f.known]
        for access, stored in zip(missing, read(f, f.inputs[load.argument], formats.memory_type(load.dtype), missing)):
            f.known[load.argument, access] = formats.from_memory(stored, load.dtype)
        return [f.known[load.argument, access] for access in accesses]

    def _reduce(self, reduction: Reduction, points: Sequence[Point], team: Team) -> list[Val]:
        loops, known = sorted(reduction.loops, key=lambda loop: loop.serial), self.f.known
        keys = [(reduction, *(point[loop] for loop in loops)) for point in points]
        missing = {key: {loop: point[loop] for loop in loops} for key, point in zip(keys, points) if key not in known}
        if missing:
            for key, partial in zip(missing, self._accumulate(reduction, list(missing.values()), team)):
                total = team.total(partial, functools.partial(combine, reduction.combiner, dtype=reduction.dtype))
                known[key] = formats.rounded(total, reduction.dtype)
        return [known[key] for key in keys]

    def _accumulate(self, reduction: Reduction, outer: Sequence[Point], team: Team) -> list[Val]:
        """This thread's part of the total for each outer point."""
        f, over, (body,) = self.f, reduction.over, reduction.operands
        identity = formats.literal(f, COMBINERS[reduction.combiner].identity(reduction.dtype), reduction.dtype)
        width, most = self._steps[reduction.source]
        width = dividing(width, over[-1].count) if over else 1
        if (inner := team.unrolled(over, width, most)) is not None:
            return self._take_in(reduction, [identity] * len(outer), outer, inner)

        def is_invariant(formula: Formula) -> bool:
            return formula.loops.isdisjoint(over)

        varying = formulas.walk([body], lambda item: not is_invariant(item) and not isinstance(item, Reduction))
        self._evaluate([formula for formula in varying if is_invariant(formula)], outer, {})
        rounds = team.rounds(over, width)

        def span(begin: Val, end: Val) -> list[Val]:
            totals = [Variable(identity) for _ in outer]
            with f.loop(begin, end) as round_:
                points = team.points(over, width, f.index(round_, rounds))
                for total, value in zip(totals, self._take_in(reduction, [t.get() for t in totals], outer, points)):
                    total.set(value)
            return [total.get() for total in totals]

        rounding = reduction.combiner == "add" and reduction.dtype.kind in "fc"
        if not rounding or dims.known_le(rounds, _ROUNDS_IN_A_PARTIAL_SUM):
            return span(f.const(0), f.dim(rounds))
        sums = [Variable(identity) for _ in outer]
        with f.loop(0, f.dim(rounds), _ROUNDS_IN_A_PARTIAL_SUM) as begin:
            for total, part in zip(sums, span(begin, (begin + _ROUNDS_IN_A_PARTIAL_SUM).min(f.dim(rounds)))):
                total.set(combine("add", total.get(), part, reduction.dtype))
        return [total.get() for total in sums]

    def _take_in(
        self, reduction: Reduction, totals: Sequence[Val], outer: Sequence[Point], inner: Sequence[Point]
    ) -> list[Val]:
        (body,), totals = reduction.operands, list(totals)
        is_product = isinstance(body, Apply) and body.scalar is scalars.MUL and body.dtype in (F32, F64)
        terms = body.operands if is_product and reduction.combiner == "add" else (body,)
        found = self._evaluate(terms, [{**a, **b} for b in inner for a in outer], {})
        for number, (first, *factor) in enumerate(zip(*(found[term] for term in terms))):
            step, which = divmod(number, len(outer))
            before, valid = totals[which], self.validity(inner[step])
            after = first.fma(factor[0], before) if factor else combine(reduction.combiner, before, first, body.dtype)
            totals[which] = after if valid is None else valid.select(after, before)
        return totals
