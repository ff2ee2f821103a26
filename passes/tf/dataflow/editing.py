"""Edits to a `tf.graph` that loops and conditionals both need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkiln.dialects.tf.graph import VARIABLES, is_reference
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, control_result, data_results, is_control, op_type_of, tf_kind
from graphkiln.ir.attributes import Array, Attributes, FunctionRef, PartialShape
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType, Type, dtype_of


def add_node(
    region: Region,
    op_type: str,
    operands: Sequence[Value],
    types: Iterable[Type],
    location: Location,
    attrs: Attributes | None = None,
) -> Operation:
    """A new node, in front of the fetch if there is one yet."""
    fetch = region.last if region.last is not None and region.last.kind is FETCH else None
    return region.insert(Operation(tf_kind(op_type), operands, types, attrs, (), location), fetch)


def add_constant(region: Region, value: Array, location: Location, controls: Sequence[Value] = ()) -> Value:
    type_ = TensorType(value.shape, dtype_of(value.dtype))
    return add_node(region, "Const", controls, [type_], location, {"value": value}).result


def add_stand_in(region: Region, like: Value, location: Location, controls: Sequence[Value] = ()) -> Value:
    """Something of the type of `like`, for a branch that must give a result which nothing will read."""
    return add_node(region, "FakeParam", controls, [unranked(like)], location, {"shape": PartialShape(None)}).result


def unranked(value: Value) -> TensorType:
    return TensorType(None, value.dtype)


def tokens(values: Iterable[Value]) -> list[Value]:
    """Control operands that wait for `values`."""
    return list(dict.fromkeys(control_result(value.op) for value in values if value.op is not None))


def become(op: Operation, op_type: str, operands: Sequence[Value], kept_results: Sequence[Value]) -> None:
    """Turn `op` into another op in place, so that its control token and `kept_results` keep their identity."""
    op.kind, op.attrs = tf_kind(op_type), {}
    op.set_operands(operands)
    op.results = [*kept_results, *op.results[len(data_results(op)) :]]
    for index, result in enumerate(op.results):
        result.index = index


def become_identity(op: Operation, source: Value, controls: Iterable[Value], port: int = 0) -> None:
    """Make result `port` of a control-flow node a plain copy of `source`."""
    by_reference = op_type_of(op).startswith("Ref") and is_reference(source)
    become(op, "RefIdentity" if by_reference else "Identity", [source, *controls], [op.results[port]])


def variable_behind(value: Value) -> Operation | None:
    """The variable that `value` is a reference to. The first handles of tables and the like are references too."""
    seen = set()
    while value.op is not None and is_reference(value) and value not in seen:
        if op_type_of(value.op) in VARIABLES:
            return value.op
        if not any(map(is_reference, value.op.operands[:1])):
            break
        seen.add(value)
        value = value.op.operands[0]
    return None


class Groups:
    """Disjoint sets of nodes."""

    def __init__(self) -> None:
        self._parents: dict[Operation, Operation] = {}

    def find(self, op: Operation) -> Operation:
        while (parent := self._parents.get(op, op)) is not op:
            self._parents[op] = self._parents.get(parent, parent)
            op = parent
        return op

    def join(self, a: Operation, b: Operation) -> None:
        self._parents[self.find(a)] = self.find(b)


class Outline:
    """A private function in the making, into whose graph nodes are copied."""

    def __init__(self, arguments: Iterable[Value]) -> None:
        self.body = Region(map(unranked, arguments))
        self.region = Region()
        self.values: dict[Value, Value] = {}

    def copy_variable(self, variable: Operation) -> Value:
        """A function cannot be passed a reference, but it can name the same variable."""
        types = [variable.result.type]
        return add_node(self.region, op_type_of(variable), (), types, variable.location, dict(variable.attrs)).result

    def copy(self, ops: Sequence[Operation]) -> list[Operation]:
        """Copy `ops`, in any order. Their tensors must be theirs or in `values`; other control edges are dropped."""
        copies = []
        for op in ops:
            types = [result.type for result in op.results]
            copies.append(self.region.insert(Operation(op.kind, (), types, dict(op.attrs), (), op.location)))
            self.values.update(zip(op.results, copies[-1].results))
        for op, copy in zip(ops, copies):
            copy.set_operands([self.values[v] for v in op.operands if v in self.values or not is_control(v)])
        return copies

    def finish(self, module: Module, name: str, fetches: Sequence[Value]) -> FunctionRef:
        self.region.insert(Operation(FETCH, fetches))
        graph = Operation(GRAPH, (), [value.type for value in fetches if not is_control(value)], regions=[self.region])
        self.body.insert(graph)
        self.body.insert(Operation(RETURN, graph.results))
        return FunctionRef(module.add(Function(name, self.body, private=True)).name)


def lifted_location(part: Operation, op_type: str) -> Location:
    """The node `rnn/while` for the part `rnn/while/LoopCond`."""
    scope = part.location.node.rpartition("/")[0]
    return Location(scope, op_type) if scope else part.location


def function_name(location: Location, role: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in f"{location.node or 'lifted'}_{role}")
