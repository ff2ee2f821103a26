"""The functions of scalars that reductions, scatters and sorts take: what one is, and how to apply it to tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.ops.xla.rules import Computation
from graphkiln.ir.core import Region, Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, TensorType


class ScalarFunction:
    """A computation, as the primitives that it builds on scalars."""

    def __init__(self, b: TfBuilder, region: Region, results: list[Value]) -> None:
        self._b, self._region, self._ops = b, region, list(region)
        self.arguments, self.results = region.arguments, results

    def values(self, *arguments: Value) -> Callable[[Value], Value]:
        """Builds it on tensors, and tells what became of each of its values."""
        found = dict(zip(self.arguments, arguments))
        for op in self._ops:
            if not (isinstance(op.kind, Primitive) and (isinstance(op.kind, scalars.Scalar) or op.kind is CONSTANT)):
                raise UnimplementedError(f"a function that combines or compares elements cannot use {op.name}")
            operands = self._b.broadcast_all([found.get(x, x) for x in op.operands])
            found[op.result] = self._b.emit(op.kind, *operands, **op.attrs)
        return lambda value: found.get(value, value)

    def __call__(self, *arguments: Value) -> list[Value]:
        results = list(map(self.values(*arguments), self.results))
        return self._b.broadcast_all([*results, *arguments])[: len(results)]

    def holds(self, claim: Callable[..., bool]) -> bool:
        """`claim(*arguments)`, for which the builder gives the same value whenever it is asked for the same formula."""
        with self._b.inside(self._region):
            return claim(*self.arguments)

    def combiner(self) -> str | None:
        """Its name among the primitives' combiners, if it is one."""
        op = self.results[0].op
        if op is None or len(self.results) > 1 or set(op.operands) != set(self.arguments):
            return None
        is_bitwise = op.kind in (scalars.AND, scalars.OR) and op.result.dtype != BOOL
        return next(
            (name for name, combiner in COMBINERS.items() if combiner.scalar is op.kind and not is_bitwise), None
        )


@contextmanager
def traced(b: TfBuilder, computation: Computation, like: Sequence[Value], results: int) -> Iterator[ScalarFunction]:
    """The computation on scalars of the types of `like`."""
    region = Region(TensorType((), x.dtype) for x in like)
    try:
        with b.inside(region):
            given = computation(region.arguments)
        require([x.shape for x in given] == [()] * results, f"the computation must give {results} scalars")
        yield ScalarFunction(b, region, given)
    finally:
        region.clear()
