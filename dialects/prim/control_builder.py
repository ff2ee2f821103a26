"""The part of the prim builder that makes loops and branches, and finds the types that flow through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.dialects.prim.control import CASE, WHILE, YIELD
from graphkiln.dialects.prim.lists import common_element
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.shape_builder import ShapeBuilder
from graphkiln.ir.core import Region, Value
from graphkiln.ir.dims import DYNAMIC, Dim, Symbol, symbols_of
from graphkiln.ir.types import ListType, TensorType, Type


def _join(a: Type, b: Type) -> Type:
    """The most specific type that both fit, with `DYNAMIC` where they differ."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return common_element(a, b)
    if isinstance(a, ListType) and isinstance(b, ListType):
        length = a.length if a.length == b.length else DYNAMIC
        if a.vacant != b.vacant:
            return ListType((b if a.vacant else a).element, length)
        return ListType(common_element(a.element, b.element), length, a.vacant)
    require(a == b, "values of different kinds flow into one place")
    return a


def _seen_from_outside(type_: Type, region: Region, own: Sequence[Symbol] = ()) -> Type:
    """`type_` with `DYNAMIC` for the extents that depend on symbols bound inside `region`."""
    inner = {*own, *(symbol for op in region for symbol in op.binds)}
    return type_.map_dims(lambda dim: dim if inner.isdisjoint(symbols_of(dim)) else DYNAMIC)


def _with_symbols(types: Sequence[Type], binds: list[Symbol]) -> list[Type]:
    """`types` with a new symbol, also added to `binds`, for each unknown extent or list length."""

    def bind(dim: Dim) -> Dim:
        if dim is DYNAMIC:
            binds.append(dim := Symbol())
        return dim

    return [
        ListType(t.element, bind(t.length), t.vacant) if isinstance(t, ListType) else t.map_dims(bind) for t in types
    ]


class ControlBuilder(ShapeBuilder):
    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop over carried values. `body` may be called several times, until their types stop widening."""
        carried = [value.type for value in initial]
        while True:
            binds: list[Symbol] = []
            step = Region(_with_symbols(carried, binds))
            following = self._fill(step, lambda: body(step.arguments))  # noqa: B023 - called at once
            require(len(following) == len(carried), f"a loop over {len(carried)} values gives {len(following)}")
            widened = [_join(old, _seen_from_outside(new.type, step, binds)) for old, new in zip(carried, following)]
            if widened == carried:
                break
            carried = widened
            step.clear()
        self._yield(step, following, carried)
        test = Region(_with_symbols(carried, binds))
        holds = self._fill(test, lambda: [condition(test.arguments)])
        self._yield(test, holds, [holds[0].type])
        results = _with_symbols(carried, binds)
        return self.create(WHILE, self._fit(initial, carried), results, {"binds": tuple(binds)}, [test, step]).results

    def case(self, index: Value, branches: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
        """The results of the branch that the i32 scalar `index` picks; out of range picks the last."""
        regions = [Region() for _ in branches]
        yielded = [self._fill(region, branch) for region, branch in zip(regions, branches)]
        require(len(set(map(len, yielded))) == 1, "the branches give different numbers of values")
        types = [_seen_from_outside(value.type, regions[0]) for value in yielded[0]]
        for region, values in zip(regions[1:], yielded[1:]):
            types = [_join(type_, _seen_from_outside(value.type, region)) for type_, value in zip(types, values)]
        for region, values in zip(regions, yielded):
            self._yield(region, values, types)
        binds: list[Symbol] = []
        results = _with_symbols(types, binds)
        return self.create(CASE, [index], results, {"binds": tuple(binds)}, regions).results

    def _fill(self, region: Region, build: Callable[[], Sequence[Value]]) -> list[Value]:
        location = self.location
        try:
            with self.inside(region):
                return list(build())
        except BaseException:
            region.clear()  # so that values outside do not keep users that are in no function
            raise
        finally:
            self.location = location

    def _yield(self, region: Region, values: Sequence[Value], types: Sequence[Type]) -> None:
        with self.inside(region):
            self.create(YIELD, self._fit(values, types))

    def _fit(self, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
        return [
            self.convert(value, type_)
            if isinstance(type_, TensorType) and type_.shape is None and value.type != type_
            else value
            for value, type_ in zip(values, types)
        ]
