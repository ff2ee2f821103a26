"""Builds the `tf` dialect from a GraphDef: each entry point and library function becomes one `tf.graph`."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import ENTRY_FUNCTION, topological_order
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, control_result, data_operands, op_type_of, tf_kind
from graphkiln.dialects.tf.size import check_size
from graphkiln.dialects.tf.variables import IS_LOCAL
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.ports import Port
from graphkiln.frontend.tensorflow.attributes import read_attributes
from graphkiln.frontend.tensorflow.graph_index import GraphIndex, index_nodes
from graphkiln.frontend.tensorflow.library import Library, Node, complete_attributes
from graphkiln.ir.attributes import EXTERNAL, Array, FunctionRef, PartialShape, attribute_key
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType, TensorType, dtype_of, format_shape

OUTPUT_NAMES = "gk.output_names"
"""On an unregistered op in a function, the `output:position` by which the body names each result."""

_MOST_UNDECLARED_RESULTS = 1 << 16
_MOST_INSTANCES = 1000


@dataclass
class Entry:
    """The part of a graph that becomes a public function."""

    name: str = "main"
    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    targets: Sequence[str] = ()
    """Nodes to run for their effects."""
    constants: Mapping[TensorName, Array] = field(default_factory=dict)
    """Tensors that are replaced by these values."""

    def fed(self) -> set[TensorName]:
        return {TensorName.parse(port.tensor) for port in self.inputs} | self.constants.keys()

    def needed(self, graph: GraphIndex) -> list[str]:
        return graph.needed([TensorName.parse(port.tensor) for port in self.outputs], self.targets, self.fed())

    def require_feeds(self, graph: GraphIndex) -> None:
        if missing := graph.placeholders(self.needed(graph)):
            listed = " and ".join(
                f"'{tensor.node}' with dtype {dtypes.tf_name(type_.dtype)} and shape {format_shape(type_.shape)}"
                for tensor, type_ in zip(missing, map(graph.type_when_fed, missing))
            )
            advice = "add it to the inputs, or pin it as a constant" if self.name == "main" else "pin it as a constant"
            raise InvalidArgumentError(f"You must feed a value for placeholder tensor {listed}: {advice}")


def import_graph(graph: GraphIndex, entries: Sequence[Entry], *, whole: Entry | None = None) -> Module:
    """A module with a public function for each entry.

    What they do not need is not even read, unless one of them is `whole`, to be given every node.
    """
    versions = graph.graph_def.versions
    numbers = {"producer": versions.producer, "min_consumer": versions.min_consumer}
    module = Module(attrs={"tf.versions": numbers | {"bad_consumers": tuple(versions.bad_consumers)}})
    functions = _Functions(graph.library, module)
    for entry in entries:  # first, so that library functions cannot take their names
        module.add(Function(entry.name, Region(port.type for port in entry.inputs)))
    for entry in entries:
        _import_entry(graph, entry, module.functions[entry.name], functions, prune=entry is not whole)
    if whole is not None:
        for name in graph.library.functions:
            signature = graph.library.signature(name)
            if signature.attrs.keys() <= signature.defaults.keys():
                functions.resolve(FunctionRef(name))
    functions.import_pending()
    check_size(module)
    return module


def _import_entry(graph: GraphIndex, entry: Entry, function: Function, functions: _Functions, *, prune: bool) -> None:
    body, fed = _GraphBody(graph.library, functions, {}), entry.fed()
    for port, argument in zip(entry.inputs, function.arguments):
        body.fed[TensorName.parse(port.tensor)] = argument
    for tensor, value in entry.constants.items():
        type_, location = TensorType(value.shape, dtype_of(value.dtype)), Location(tensor.node, "Const")
        declared = dtypes.as_declared(type_, graph.type_when_fed(tensor)) if type_.dtype.is_integer else type_
        constant = Operation(tf_kind("Const"), (), [declared], {"value": value}, (), location)
        body.fed[tensor] = body.region.insert(constant).result
    body.satisfied.update(tensor.node for tensor in fed if graph.is_replaced(tensor.node, fed))
    names = entry.needed(graph) if prune else [name for name in graph.protos if name not in body.satisfied]
    body.add_nodes([graph.protos[name] for name in names], graph.values)
    results = [body.lookup(port.tensor)[0] for port in entry.outputs]
    body.finish(function, results, entry.targets)
    function.attrs[ENTRY_FUNCTION] = {
        "inputs": ",".join(port.name for port in entry.inputs),
        "outputs": ",".join(port.name for port in entry.outputs),
        "control_outputs": ",".join(entry.targets),
    }


class _Functions:
    """Imports library functions as they are referred to, once for each set of attribute values."""

    def __init__(self, library: Library, module: Module) -> None:
        self._library, self._module = library, module
        self._instances: dict[str, dict[Hashable, Function]] = {}
        self._pending: deque[tuple[str, dict[str, Any], Function]] = deque()

    def resolve(self, reference: FunctionRef) -> FunctionRef:
        """A reference to the function of the module that implements `reference`."""
        name = reference.name
        if name not in self._library.functions:
            return FunctionRef(name, {**reference.attrs, EXTERNAL: True}) if name else reference
        signature = self._library.signature(name)
        complete = complete_attributes(signature, reference.attrs)
        bindings = {attr: complete[attr] for attr in signature.attrs}
        instances, key = self._instances.setdefault(name, {}), attribute_key(bindings)
        if key not in instances:
            if len(instances) == _MOST_INSTANCES:
                raise InvalidArgumentError(f"the function {name} is used with over {_MOST_INSTANCES} sets of attrs")
            instances[key] = self._module.add(Function(name, Region(), private=True))
            self._pending.append((name, bindings, instances[key]))
        return FunctionRef(instances[key].name, {k: v for k, v in reference.attrs.items() if k not in bindings})

    def import_pending(self) -> None:
        while self._pending:
            name, bindings, function = self._pending.popleft()
            try:
                self._import(name, bindings, function)
            except OpError as error:
                raise type(error)(f"{error.reason} (in the function {name})", error.location) from None

    def _import(self, name: str, bindings: dict[str, Any], function: Function) -> None:
        proto, signature = self._library.functions[name], self._library.signature(name)
        body = _FunctionBody(self._library, self, bindings)
        for argument in signature.inputs:
            types = [TensorType(None, dtype) for dtype in argument.dtypes(bindings)]
            body.arguments[argument.name] = list(map(function.body.add_argument, types))
        body.satisfied.update(body.arguments)
        body.add_nodes(list(index_nodes(proto.node_def).values()), {})
        results: list[Value] = []
        for argument in signature.outputs:
            if argument.name not in proto.ret:
                raise InvalidArgumentError(f"the result '{argument.name}' is never returned")
            values = body.lookup(proto.ret[argument.name])
            _match_dtypes(values, argument.dtypes(bindings), f"the result '{argument.name}'")
            results += values
        body.finish(function, results, [proto.control_ret[key] for key in sorted(proto.control_ret)])
        attrs = read_attributes(proto.attr, bindings)
        attrs.pop("_input_shapes", None)  # those of the call that was traced, which other calls need not have
        if self._library.gradients.get(name) in self._library.functions:
            attrs["gradient"] = FunctionRef(self._library.gradients[name], bindings)
        function.attrs = {f"tf.{key}": self.resolve_in(value) for key, value in attrs.items()}

    def resolve_in(self, value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], FunctionRef):
            return tuple(map(self.resolve_in, value))
        return self.resolve(value) if isinstance(value, FunctionRef) else value


class _GraphBody:
    """Turns nodes into the operations of one `tf.graph`."""

    def __init__(self, library: Library, functions: _Functions, bindings: Mapping[str, Any]) -> None:
        self.region = Region()
        self.fed: dict[TensorName, Value] = {}
        self.satisfied: set[str] = set()
        """Names that are not nodes here, but from which a control edge may come."""
        self._library, self._functions, self._bindings = library, functions, bindings
        self._nodes: dict[str, tuple[Node, Operation]] = {}
        self._controls: list[tuple[Operation, list[str]]] = []
        self._thawed: dict[Value, Value] = {}

    def add_nodes(self, protos: Sequence[Proto], values: Mapping[str, Any]) -> None:
        # Nodes come in any order, so all exist before any is connected. Control edges go last: a token is an
        # operation's last result, and an unregistered op gains results as their uses are seen.
        op = None
        try:
            for proto in protos:
                node = self._library.read_node(proto, self._bindings, values.get(proto.name))
                types = [TensorType(node.declared_shape(), dtype) for dtype in node.output_dtypes]
                op = self.region.insert(Operation(node.kind, (), types, node.attrs, (), node.location))
                self._nodes[node.location.node] = node, op
                if not op.kind.is_pure:
                    op.attrs = {name: self._functions.resolve_in(value) for name, value in op.attrs.items()}
            for proto, (node, op) in zip(protos, self._nodes.values()):
                if names := self._connect(node, op, proto.input):
                    self._controls.append((op, names))
        except OpError as error:
            error.location = error.location or (op.location if op else None)
            raise

    def _connect(self, node: Node, op: Operation, inputs: Iterable[str]) -> list[str]:
        operands: list[Value] = []
        controls: list[str] = []
        for text in inputs:
            if text.startswith("^"):
                controls.append(text[1:])
            elif controls:
                raise InvalidArgumentError("Control dependencies must come after regular dependencies")
            else:
                operands += self.lookup(text)
        if dtypes.RESOURCE in node.input_dtypes and len(operands) == len(node.input_dtypes):
            operands = [self._handle(x) if t == dtypes.RESOURCE else x for x, t in zip(operands, node.input_dtypes)]
        if node.signature is not None:
            _match_dtypes(operands, node.input_dtypes, node.location.op_type)
        op.set_operands(operands)
        return controls

    def _handle(self, value: Value) -> Value:
        """Freezing may leave a Const where a handle is expected. It becomes a variable that lasts for one call."""
        if value.op is None or op_type_of(value.op) != "Const" or not value.dtype.is_numeric:
            return value
        if value not in self._thawed:
            b, types = Builder(self.region, location=value.op.location), [TensorType((), dtypes.RESOURCE)]
            attrs = {"dtype": value.dtype, "shape": PartialShape(value.tensor_type.shape), IS_LOCAL: True}
            handle = b.create(tf_kind("VarHandleOp"), (), types, attrs | {"shared_name": b.location.node}).result
            assigned = control_result(b.create(tf_kind("AssignVariableOp"), [handle, value]))
            self._thawed[value] = b.create(tf_kind("Identity"), [handle, assigned], types).result
        return self._thawed[value]

    def lookup(self, text: str) -> list[Value]:
        """The tensors that an input names: one, except for a list in a function."""
        tensor = TensorName.parse(text)
        if tensor in self.fed:
            return [self.fed[tensor]]
        count = 1  # of a placeholder that is fed
        if tensor.node not in self.satisfied:
            node, op = self._find(tensor.node)
            while node.signature is None and len(op.results) <= tensor.port < _MOST_UNDECLARED_RESULTS:
                op.add_result(TensorType(None, dtypes.UNKNOWN))
            if tensor.port < (count := len(op.results)):
                return [op.results[tensor.port]]
        raise InvalidArgumentError(
            f"Connecting to invalid output {tensor.port} of source node {tensor.node} which has {count} outputs"
        )

    def _find(self, name: str) -> tuple[Node, Operation]:
        if name not in self._nodes:
            raise InvalidArgumentError(f"Unknown input node '{name}'")
        return self._nodes[name]

    def _tokens(self, names: Iterable[str]) -> list[Value]:
        running = (name for name in dict.fromkeys(names) if name in self._nodes or name not in self.satisfied)
        return [control_result(self._find(name)[1]) for name in running]

    def finish(self, function: Function, results: Sequence[Value], targets: Iterable[str]) -> None:
        for op, names in self._controls:
            try:
                op.set_operands([*op.operands, *self._tokens(names)])
            except OpError as error:
                error.location = op.location
                raise
        fetch = self.region.insert(Operation(FETCH, [*results, *self._tokens(targets)]))
        topological_order(self.region)  # which rejects cycles that are not loops
        graph = Operation(GRAPH, (), [value.type for value in data_operands(fetch)], regions=[self.region])
        function.body.insert(graph)
        function.body.insert(Operation(RETURN, graph.results))


class _FunctionBody(_GraphBody):
    """In a function an input is `argument`, `argument:position`, `node:output` or `node:output:position`."""

    def __init__(self, library: Library, functions: _Functions, bindings: Mapping[str, Any]) -> None:
        super().__init__(library, functions, bindings)
        self.arguments: dict[str, list[Value]] = {}

    def lookup(self, text: str) -> list[Value]:
        head = TensorName.parse(text)
        name, _, output = head.node.partition(":")
        if not output and name in self.arguments:
            values = self.arguments[name]
        else:
            node, op = self._find(name)
            if node.signature is None:
                return [_undeclared_result(op, f"{output}:{head.port}")]
            values = [op.results[port] for port in node.ports_of(output)]
        if head.node != text:
            values = values[head.port : head.port + 1]
            if not values:
                raise InvalidArgumentError(f"the input '{text}' was not found")
        return values


def _undeclared_result(op: Operation, name: str) -> Value:
    if name not in op.attrs.get(OUTPUT_NAMES, ()):
        op.attrs[OUTPUT_NAMES] = (*op.attrs.get(OUTPUT_NAMES, ()), name)
        op.add_result(TensorType(None, dtypes.UNKNOWN))
    result: Value = op.results[op.attrs[OUTPUT_NAMES].index(name)]
    return result


def _match_dtypes(values: Sequence[Value], expected: Sequence[DType], user: str) -> None:
    """Check the values that `user` takes. An unregistered op's result gets its type here, from its first use."""
    if len(values) != len(expected):
        raise InvalidArgumentError(f"{user} takes {len(expected)} inputs, but is given {len(values)}")
    for position, (value, dtype) in enumerate(zip(values, expected)):
        found = value.dtype
        if found is dtype or found == dtype:
            continue
        if found != dtypes.UNKNOWN:
            raise InvalidArgumentError(
                f"Input {position} of {user} was passed {dtypes.tf_name(found)}"
                f" incompatible with expected {dtypes.tf_name(dtype)}"
            )
        value.type = TensorType(value.tensor_type.shape, dtype)
