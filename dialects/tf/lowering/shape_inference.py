"""Finds the shapes of TensorFlow ops by lowering them into a scratch region and reading off the types."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.lists import common_element
from graphkiln.dialects.prim.shape_builder import NotStatic
from graphkiln.dialects.tf.graph import dataflow_type, topological_order
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, TfOp, data_operands, data_results, op_type_of
from graphkiln.dialects.tf.lowering.driver import Lowerer
from graphkiln.dialects.tf.lowering.registry import lowering_of
from graphkiln.dialects.tf.lowering.shapes import partial_types
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Module, Operation, Region, UnknownRank, Value
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.references import function_references
from graphkiln.ir.types import ListType, TensorType, Type

_FOLD_LIMIT = 1 << 12
# These have lowerings, but what one gives holds only as long as nobody feeds them.
_FEEDABLE = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
_FORWARDERS = frozenset({"Switch", "_SwitchN", "Enter", "Exit", "NextIteration"})


def infer_types(module: Module) -> dict[Value, TensorType]:
    """For each tensor, the most precise type that holds at every call and in every iteration."""
    inferrer = Inferrer(module)
    for function in sorted(module.functions.values(), key=lambda function: function.private):
        if not (function.private and function in inferrer.visited):
            inferrer.visit_alone(function, may_not_run=function.private)
    inferrer.region.clear()
    return inferrer.types


class Inferrer(Lowerer):
    infers_types = True
    _may_not_run = False

    def __init__(self, module: Module) -> None:
        super().__init__(Region(), fold_limit=_FOLD_LIMIT)
        self.module = module
        self.types: dict[Value, TensorType] = {}
        self.visited: set[Function] = set()
        self.called: set[str] = set()
        """The functions that the lowering of the current op has called."""

    def visit_alone(self, function: Function, *, may_not_run: bool = True) -> None:
        """Visit a function about whose arguments nothing more is known than it declares."""
        if function not in self._active:
            outer, self._may_not_run = self._may_not_run, may_not_run
            self.call(FunctionRef(function.name), self.unknown([argument.type for argument in function.arguments]))
            self._may_not_run = outer

    def unknown(self, types: Sequence[Type]) -> list[Value]:
        return self.host("unknown", [], types)

    def lower_body(self, function: Function, values: dict[Value, Value]) -> list[Value]:
        self.visited.add(function)
        self._record(function.arguments, values)
        for op in function.body:
            if op.kind is GRAPH:
                self._visit_graph(op, values)
            elif op is not function.body.last:
                self.visit(op, values)
        self.called.add(function.name)
        return [values[result] for result in data_operands(function.body.terminator)]

    def _record(self, declared: Sequence[Value], values: dict[Value, Value]) -> None:
        for value in declared:
            if isinstance(value.type, TensorType):
                found = self._as_tensor(values[value], value)
                self.types[value] = common_element(self.types.get(value, found), found)

    def _as_tensor(self, lowered: Value, declared: Value) -> TensorType:
        """The type as TensorFlow sees it, to which a list is a scalar."""
        if isinstance(lowered.type, TensorType):
            return TensorType(lowered.type.erased().shape, declared.dtype)
        return TensorType(() if isinstance(lowered.type, ListType) else None, declared.dtype)

    def visit(self, op: Operation, values: dict[Value, Value]) -> None:
        outer, self.called = self.called, set()
        declared = data_results(op)
        if not self._try_lowering(op, values):
            self.called.clear()
            values.update(zip(declared, self.unknown(self._fallback_types(op, values))))
        for reference in function_references(op) if op.attrs else ():
            if reference.name not in self.called:
                self.visit_alone(self.module.function(reference.name))
        self.called = outer
        self._record(declared, values)

    def _try_lowering(self, op: Operation, values: dict[Value, Value]) -> bool:
        if lowering_of(op) is None or op_type_of(op) in _FEEDABLE:
            return False
        try:
            self.lower_op(op, values)
        except (UnknownRank, NotStatic):
            return False
        except OpError as error:
            # An op that is sure to fail makes the graph invalid only if it is sure to run.
            if isinstance(error, InvalidArgumentError) and not (self._may_not_run or self.is_nested):
                raise
            return False
        return True

    def _fallback_types(self, op: Operation, values: dict[Value, Value]) -> list[Type]:
        operands = [values[operand] for operand in data_operands(op)]
        signature = op.kind.signature if isinstance(op.kind, TfOp) else None
        if signature and signature.outputs and signature.outputs[0].is_ref and operands and op_type_of(op) != "Assign":
            return [self._as_tensor(operands[0], op.result), *(result.type for result in data_results(op)[1:])]
        try:
            return partial_types(self, op, operands)
        except OpError:
            return [result.type for result in data_results(op)]

    def _visit_graph(self, graph: Operation, values: dict[Value, Value]) -> None:
        """Goes round until the types that loops hand back to their Merge nodes stop widening."""
        nodes = [op for op in topological_order(graph.regions[0]) if op.kind is not FETCH]
        merges = [op for op in nodes if dataflow_type(op) == "Merge"]
        outer, self._may_not_run = self._may_not_run, self._may_not_run or any(map(dataflow_type, nodes))
        while True:
            for op in nodes:
                self._visit_node(op, values)
            if all(self._merged(op, values) == self.types[op.result] for op in merges):
                break
        self._may_not_run = outer
        values.update(zip(graph.results, (values[value] for value in data_operands(graph.regions[0].terminator))))
        self._record(graph.results, values)

    def _merged(self, merge: Operation, values: dict[Value, Value]) -> TensorType:
        types = [self._as_tensor(values[value], merge.result) for value in data_operands(merge) if value in values]
        merged = self.types.get(merge.result, types[0] if types else merge.result.tensor_type)
        for type_ in types:
            merged = common_element(merged, type_)
        return merged

    def _visit_node(self, op: Operation, values: dict[Value, Value]) -> None:
        kind, declared = dataflow_type(op), data_results(op)
        if kind in _FORWARDERS:
            values.update(dict.fromkeys(declared, values[op.operands[0]]))
        elif kind == "Merge":
            values.update(zip(declared, self.unknown([self._merged(op, values), TensorType((), declared[1].dtype)])))
        else:
            return self.visit(op, values)
        return self._record(declared, values)
