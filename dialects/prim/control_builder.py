"""The part of the prim builder that makes loops and branches, and finds the types that flow through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from graphkiln.dialects.prim.checks import CHECK_DIMS
from graphkiln.dialects.prim.control import CASE, WHILE, YIELD
from graphkiln.dialects.prim.lists import LIST_NEW, common_type
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.shape_builder import ShapeBuilder, with_symbols
from graphkiln.dialects.prim.views import BROADCAST
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Symbol, symbols_of
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import STRING, ListType, TensorType, Type, erased


def is_stand_in(value: Value) -> bool:
    return value.op is not None and "stands_in" in value.op.attrs


def _seen_from_outside(values: Iterable[Value], region: Region, own: Sequence[Symbol] = ()) -> list[Type]:
    """Their types, with `DYNAMIC` for the extents that depend on symbols bound inside `region`."""
    inner = {*own, *(symbol for op in region for symbol in op.binds)}
    return [v.type.map_dims(lambda dim: dim if inner.isdisjoint(symbols_of(dim)) else DYNAMIC) for v in values]


def _take(region: Region, types: Sequence[Type], binds: list[Symbol]) -> list[Value]:
    """Give an empty region new arguments."""
    region.arguments = []
    return [region.add_argument(type_) for type_ in with_symbols(types, binds)]


@contextmanager
def _new_regions(count: int) -> Iterator[list[Region]]:
    """They are emptied on any exception, so that values outside do not keep users that are in no function."""
    regions = [Region() for _ in range(count)]
    try:
        yield regions
    except BaseException:
        for region in regions:
            region.clear()
        raise


class ControlBuilder(ShapeBuilder):
    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop over carried values. `body` may be called several times, until their types stop widening."""
        with _new_regions(2) as (test, step):
            binds: list[Symbol] = []
            carried = self._settle(step, [value.type for value in initial], body, binds)
            holds = self._fill(test, lambda: [condition(_take(test, carried, binds))])
            self._yield(test, holds, [holds[0].type])
            results = with_symbols(carried, binds)
            return self.create(
                WHILE, self._fit(initial, carried), results, {"binds": tuple(binds)}, [test, step]
            ).results

    def _settle(
        self, step: Region, carried: list[Type], body: Callable[[list[Value]], Sequence[Value]], binds: list[Symbol]
    ) -> list[Type]:
        """Build the body for wider and wider types, until it gives values that fit those it takes."""
        while True:
            outcome = self._fill_or_defer(step, partial(body, _take(step, carried, binds)))
            following = outcome if isinstance(outcome, list) else step.arguments
            require(len(following) == len(carried), f"a loop over {len(carried)} values gives {len(following)}")
            widened = list(map(common_type, carried, _seen_from_outside(following, step, binds)))
            if widened == carried:
                self._yield(step, following, carried)
                return carried
            carried = widened
            step.clear()
            binds.clear()

    def case(self, index: Value, branches: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
        """The results of the branch that the i32 scalar `index` picks; out of range picks the last.

        A branch that is sure to fail does so only when it is picked. A stand-in takes the type of the others' result.
        """
        with _new_regions(len(branches)) as regions:
            outcomes = [self._fill_or_defer(region, branch) for region, branch in zip(regions, branches)]
            yielded = {region: values for region, values in zip(regions, outcomes) if isinstance(values, list)}
            if not yielded:
                raise next(error for error in outcomes if isinstance(error, OpError))
            require(len(set(map(len, yielded.values()))) == 1, "the branches give different numbers of values")
            columns = list(zip(*yielded.values()))
            unread = {i for i, column in enumerate(columns) if all(map(is_stand_in, column))}
            # A value that several branches all give is from outside them, and needs no result.
            varying = [i for i, c in enumerate(columns) if i not in unread and (len(c) == 1 or len(set(c)) > 1)]
            given = {
                region: {i: values[i] for i in varying if not is_stand_in(values[i])}
                for region, values in yielded.items()
            }
            outside = [dict(zip(own, _seen_from_outside(own.values(), region))) for region, own in given.items()]
            types = [reduce(common_type, (found[i] for found in outside if i in found)) for i in varying]
            for region in regions:
                own = given.get(region, {})
                values = self._fill(region, partial(map, self._or_any, map(own.get, varying), types))
                self._yield(region, values, types)
            binds: list[Symbol] = []
            result_types = with_symbols(types, binds)
            op = self.create(CASE, [index], result_types, {"binds": tuple(binds)}, regions)
        chosen = dict(zip(varying, op.results)) | {i: self.stand_in(erased(columns[i][0].type)) for i in sorted(unread)}
        return [chosen.get(i, column[0]) for i, column in enumerate(columns)]

    def _or_any(self, value: Value | None, type_: Type) -> Value:
        return value or self.any_value(type_)

    def stand_in(self, type_: Type) -> Value:
        """What a branch gives for a result that is read only after another branch."""
        return self.host("identity", [self.any_value(type_)], [type_], pure=True, stands_in=True)[0]

    def _fill_or_defer(self, region: Region, build: Callable[[], Iterable[Value]]) -> list[Value] | OpError:
        """If building finds the code invalid, the region gets a check that raises that error at run time."""
        try:
            return self._fill(region, build)
        except InvalidArgumentError as error:
            region.clear()
            attrs = {"fault": 1, "message": (error.reason,), "error": type(error).__name__}
            region.insert(Operation(CHECK_DIMS, attrs=attrs, location=error.location or self.location))
            return error

    def any_value(self, type_: Type) -> Value:
        """Some value of the type, for a place that nothing will read."""
        settled = type_.map_dims(lambda dim: 0 if dim is DYNAMIC else dim)
        if isinstance(settled, ListType):
            return self.emit(LIST_NEW, element=settled.element, length=settled.length)
        dtype = settled.dtype if isinstance(settled, TensorType) else STRING
        scalar = self.constant(0, dtype) if dtype.is_numeric else self.constant(b"", STRING)
        value = self.emit(BROADCAST, scalar, shape=settled.dims())
        return value if value.type == settled else self.host("identity", [value], [settled], pure=True)[0]

    def _fill(self, region: Region, build: Callable[[], Iterable[Value]]) -> list[Value]:
        location = self.location
        try:
            with self.inside(region):
                return list(build())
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
