"""Writes the `tf` dialect as a GraphDef. Public functions become the graph, and private ones its library."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln._formats.schema import Proto, message_class
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import VARIABLES, entry_names, is_reference
from graphkiln.dialects.tf.kinds import (
    FETCH,
    GRAPH,
    Effects,
    TfOp,
    control_operands,
    data_operands,
    grouped_results,
    op_type_of,
    resolved_attrs,
)
from graphkiln.dialects.tf.signatures import LEGACY_CALL, signature_of
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.frontend.tensorflow.importer import OUTPUT_NAMES
from graphkiln.frontend.tensorflow.library import GRAPH_DEF_VERSION
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.types import TensorType

RESULTS_WAIT = "gk.results_wait"
"""On a function whose results must wait for its effects. TensorFlow 2 drops those of a call that only gives outputs."""

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_./>\\-]|^[^A-Za-z0-9.]")
_COLOCATION, _COLOCATED_WITH = "_class", "loc:@"


def export_graph_def(module: Module, *, strip_defaults: bool = False) -> Proto:
    """Nodes keep the names in their locations. Inputs and outputs get those that their function gives them.

    `strip_defaults` leaves out the attributes that have their default values, which an older runtime may not know.
    """
    graph_def = message_class("GraphDef")()
    versions = module.attrs.get("tf.versions", {"producer": GRAPH_DEF_VERSION})
    graph_def.versions.producer = int(versions.get("producer", 0))
    graph_def.versions.min_consumer = int(versions.get("min_consumer", 0))
    graph_def.versions.bad_consumers.extend(map(int, versions.get("bad_consumers", ())))
    effects, names = Effects(module), NodeNames()
    for function in module.functions.values():
        if function.private:
            _FunctionWriter(function, effects, graph_def.library).write()
        else:
            _EntryWriter(function, effects, graph_def.node, names).write()
    if strip_defaults:
        for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
            for node in nodes:
                _strip_defaults(node)
    return graph_def


def _strip_defaults(node: Proto) -> None:
    if (signature := signature_of(node.op)) is not None:
        defaults = message_class("NodeDef")().attr
        write_attributes(defaults, signature.defaults)
        for name in [name for name in defaults if name in node.attr and node.attr[name] == defaults[name]]:
            del node.attr[name]


class NodeNames:
    def __init__(self) -> None:
        self._next_number: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """A legal name that no other node has, as near to `wanted` as can be."""
        name = stem = _NOT_IN_NAMES.sub(lambda match: "_" if match.start() else "n", wanted)
        while name in self._next_number:
            self._next_number[stem] += 1
            name = f"{stem}_{self._next_number[stem]}"
        self._next_number[name] = 0
        return name


class _Writer:
    """Writes the operations of one function as nodes."""

    def __init__(self, function: Function, effects: Effects, nodes: Proto, names: NodeNames) -> None:
        self._function, self._effects, self._nodes, self._names = function, effects, nodes, names
        self._ops = [op for op in function.body.walk() if op.kind not in (GRAPH, FETCH, RETURN)]
        for op in self._ops:
            if not isinstance(op.kind, TfOp):
                raise InvalidArgumentError(f"only the tf dialect can become a GraphDef, not {op.name}", op.location)
        self._node_names: dict[Operation, str] = {}
        self._references: dict[Value, str] = {}
        self._after: dict[Operation, list[Operation]] = {}
        self._must_run = self._order_effects()

    def _order_effects(self) -> list[Operation]:
        """Turn the order of effects outside graphs into control edges. Returns what a call must wait for."""
        last: list[Operation] = []
        for op in self._function.body:
            if op.kind is GRAPH:
                region = op.regions[0]
                self._after.update((node, last) for node in region if last and not node.operands)
                last = [token.op for token in control_operands(region.terminator) if token.op] or last
            elif op.kind is RETURN or op_type_of(op) in VARIABLES:
                continue
            elif self._effects.of(op) or any(map(is_reference, op.operands)):
                self._after[op], last = last, [op]
        return last

    def _write_nodes(self) -> None:
        unnamed = [op for op in self._ops if op not in self._node_names]
        for op in sorted(unnamed, key=lambda op: not op.location.node):  # made-up names must not take real ones
            self._node_names[op] = self._names.claim(op.location.node or op.name.removeprefix("tf."))
        renamed = {op.location.node: name for op, name in self._node_names.items()}
        for op in self._ops:
            try:
                self._write_node(op, renamed)
            except OpError as error:
                error.location = error.location or op.location
                raise

    def _write_node(self, op: Operation, renamed: Mapping[str, str]) -> None:
        op_type, attrs = op.name.removeprefix("tf."), resolved_attrs(op)
        device = attrs.pop("device", "")
        attrs.pop(OUTPUT_NAMES, None)
        if isinstance(op.kind, TfOp) and op.kind.signature is not None:
            attrs = {name: value for name, value in attrs.items() if op.kind.is_inherent(name) or name[:1] == "_"}
        if op_type == LEGACY_CALL:
            op_type = attrs.pop("f").name
            del attrs["Tin"], attrs["Tout"]
        if isinstance(group := attrs.pop(_COLOCATION, None), tuple):  # TensorFlow rejects names that have gone
            partners = (renamed.get(str(item).removeprefix(_COLOCATED_WITH)) for item in group)
            if kept := tuple(_COLOCATED_WITH + name for name in partners if name):
                attrs[_COLOCATION] = kept
        waits = [*(token.op for token in control_operands(op) if token.op), *self._after.get(op, ())]
        self._add(self._node_names[op], op_type, data_operands(op), waits, attrs).device = device

    def _add(
        self, name: str, op_type: str, inputs: Sequence[Value], waits: Sequence[Operation], attrs: Mapping[str, Any]
    ) -> Proto:
        node = self._nodes.add(name=name, op=op_type, input=list(map(self._reference, inputs)))
        node.input.extend(f"^{self._node_names[op]}" for op in dict.fromkeys(waits))
        write_attributes(node.attr, attrs)
        if op_type in ("Const", "HostConst"):  # an array does not say that its integers are quantised
            node.attr["value"].tensor.dtype = node.attr["dtype"].type
        return node

    def _reference(self, value: Value) -> str:
        value = _through_graphs(value)
        return self._references[value] if value.op is None else self._result_name(value.op, value)

    def _result_name(self, op: Operation, result: Value) -> str:
        return self._node_names[op] + (f":{result.index}" if result.index else "")


def _through_graphs(value: Value) -> Value:
    while value.op is not None and value.op.kind is GRAPH:
        value = value.op.regions[0].terminator.operands[value.index]
    return value


class _EntryWriter(_Writer):
    def write(self) -> None:
        function = self._function
        for name, argument in zip(entry_names(function, "inputs"), function.arguments):
            tensor = TensorName.parse(name)
            node = self._references[argument] = self._names.claim(str(tensor) if tensor.port else tensor.node)
            shape = argument.type.shape if isinstance(argument.type, TensorType) else None
            attrs: dict[str, Any] = {"dtype": dtypes.element_of(argument.type), "shape": PartialShape(shape)}
            if shape == ():  # which graphs of old versions would take for an unknown shape
                attrs["_output_shapes"] = (attrs["shape"],)
            self._add(node, "Placeholder", (), (), attrs)
        outputs: dict[str, dict[int, Value]] = {}
        for name, result in zip(entry_names(function, "outputs"), function.results):
            tensor = TensorName.parse(name)
            outputs.setdefault(tensor.node, {})[tensor.port] = _through_graphs(result)
        copies = {self._names.claim(name): ports for name, ports in outputs.items() if not self._adopt(name, ports)}
        group = None if outputs else self._names.claim(function.name)
        self._write_nodes()
        for name, ports in copies.items():
            values = [ports.get(port, ports[max(ports)]) for port in range(max(ports) + 1)]
            types = tuple(dtypes.element_of(value.type) for value in values)
            op_type, type_attr = ("Identity", types[0]) if len(values) == 1 else ("IdentityN", types)
            self._add(name, op_type, values, self._must_run, {"T": type_attr})
        if group is not None and self._must_run:
            self._add(group, "NoOp", (), self._must_run, {})

    def _adopt(self, name: str, ports: Mapping[int, Value]) -> bool:
        """Give an output's name to the node that computes it, if fetching that node would do all that is due."""
        first = next(iter(ports.values()))
        op = first.op
        if op is None:
            return ports.keys() == {0} and self._references[first] == name
        if op in self._node_names or any(value.op is not op or value.index != port for port, value in ports.items()):
            return False
        if self._must_run not in ([], [op]) or op.location.node not in ("", name):
            return False
        self._node_names[op] = self._names.claim(name)
        return True


class _FunctionWriter(_Writer):
    def __init__(self, function: Function, effects: Effects, library: Proto) -> None:
        self._library, self._proto = library, library.function.add()
        super().__init__(function, effects, self._proto.node_def, NodeNames())

    def write(self) -> None:
        function, signature = self._function, self._proto.signature
        signature.name, signature.is_stateful = function.name, any(map(self._effects.of, self._ops))
        for position, argument in enumerate(function.arguments):
            name = self._references[argument] = self._names.claim(f"input_{position}")
            signature.input_arg.add(name=name, type=dtypes.to_number(dtypes.element_of(argument.type)))
        self._write_nodes()
        for position, result in enumerate(function.results):
            name = f"output_{position}"
            signature.output_arg.add(name=name, type=dtypes.to_number(dtypes.element_of(result.type)))
            self._proto.ret[name] = self._reference(result)
            if self._must_run and function.attrs.get(RESULTS_WAIT):
                node, dtype = self._names.claim("result"), dtypes.element_of(result.type)
                self._add(node, "Identity", [result], self._must_run, {"T": dtype})
                self._proto.ret[name] = f"{node}:output:0"
        for position, op in enumerate(self._must_run):
            signature.control_output.append(f"effect_{position}")
            self._proto.control_ret[f"effect_{position}"] = self._node_names[op]
        attrs = {name.removeprefix("tf."): value for name, value in function.attrs.items() if name.startswith("tf.")}
        if isinstance(gradient := attrs.pop("gradient", None), FunctionRef):
            self._library.gradient.add(function_name=function.name, gradient_func=gradient.name)
        write_attributes(self._proto.attr, attrs)

    def _result_name(self, op: Operation, result: Value) -> str:
        """`node:output:position`."""
        signature = op.kind.signature if isinstance(op.kind, TfOp) else None
        node = self._node_names[op]
        if signature is None:
            names = op.attrs.get(OUTPUT_NAMES, ())
            return f"{node}:{names[result.index] if result.index < len(names) else f'output:{result.index}'}"
        if signature.name == LEGACY_CALL:
            return f"{node}:output_{result.index}:0"
        position = result.index
        for argument, group in zip(signature.outputs, grouped_results(op)):
            count = len(group) if isinstance(group, list) else 1
            if position < count:
                return f"{node}:{argument.name}:{position}"
            position -= count
        raise InvalidArgumentError("a control token is used as a tensor", op.location)
