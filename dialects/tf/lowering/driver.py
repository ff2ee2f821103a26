"""Walks flattened functions of the tf dialect, and builds their primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.dialects.host.calls import SPECIALIZE, calls
from graphkiln.dialects.prim.shape_builder import NotStatic, with_symbols
from graphkiln.dialects.tf.dtypes import VARIANT, element_of, with_plain_integers
from graphkiln.dialects.tf.kinds import data_operands, data_results
from graphkiln.dialects.tf.lowering import outline
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowering_of
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Module, Operation, Region, UnknownRank, Value
from graphkiln.ir.errors import InvalidArgumentError, OpError, UnimplementedError
from graphkiln.ir.kinds import RETURN


def lower_function(module: Module, function: Function, make_lowerer: Callable[[Region], Lowerer]) -> Region:
    """The body of `function` in primitives. Functions that it specialises at run time are added to `module`."""
    body = Region(with_symbols([with_plain_integers(argument.type) for argument in function.arguments], []))
    lowerer = make_lowerer(body)
    lowerer.module = module
    given = set(module.functions)
    try:
        results = lowerer.call(FunctionRef(function.name), body.arguments)
    except outline.CannotOutline as error:
        types = [with_plain_integers(result.type) for result in function.results]
        if VARIANT in map(element_of, types) or not outline.can_specialize_whole(body.arguments, types):
            raise UnimplementedError(*error.args) from None
    else:
        lowerer.location = function.body.terminator.location
        lowerer.create(RETURN, results)
        types = [result.type for result in results]
        waits = any(calls(op, SPECIALIZE) for op in body.walk())
        if not (waits and outline.can_specialize_whole(body.arguments, types)):
            return body
    for name in module.functions.keys() - given:
        module.functions.pop(name).body.clear()
    whole = outline.specialize_whole(module, function, body.arguments, types)
    body.clear()
    return whole


class Lowerer(TfBuilder):
    """Applies the lowerings. What cannot be compiled before a rank or a value is known is left for run time."""

    _active: tuple[Function, ...] = ()

    def call(self, callee: FunctionRef, arguments: Sequence[Value]) -> list[Value]:
        function = self.module.function(callee.name)
        if len(arguments) != len(function.arguments):
            raise InvalidArgumentError(
                f"the function '{function.name}' takes {len(function.arguments)} arguments, got {len(arguments)}"
            )
        if function in self._active:
            raise UnimplementedError(f"the function '{function.name}' calls itself; recursion is not supported")
        outer = getattr(self, "op", None), self.location, self._active
        self._active = (*self._active, function)
        try:
            return self.lower_body(function, dict(zip(function.arguments, arguments)))
        finally:
            caller, self.location, self._active = outer
            if caller is not None:
                self.op = caller

    def lower_body(self, function: Function, values: dict[Value, Value]) -> list[Value]:
        """The function's results. `values` maps its arguments to prim values, and gains its other values."""
        terminator = function.body.terminator
        for op in function.body:
            if op is terminator:
                break
            try:
                self.lower_op(op, values)
            except UnknownRank as need:
                if outline.specialize_rest(self, op, values):
                    break
                outline.specialize_op(self, op, values, need)
            except NotStatic as need:
                outline.specialize_op(self, op, values, need)
        return [values[result] for result in data_operands(terminator)]

    def lower_op(self, op: Operation, values: dict[Value, Value]) -> None:
        if (rule := lowering_of(op)) is None:
            raise InvalidArgumentError(
                f"cannot lower {op.name}: expected the ops that flatten-graph leaves", op.location
            )
        self.op, self.location = op, op.location
        try:
            results = rule.apply(self, op, [values[v] for v in data_operands(op)])
        except OpError as error:
            error.location = error.location or op.location
            raise
        declared = data_results(op)
        if len(results) != len(declared):
            raise InvalidArgumentError(
                f"its attributes ask for both {len(results)} and {len(declared)} results", op.location
            )
        values.update(zip(declared, map(self.with_plain_shape, results)))
