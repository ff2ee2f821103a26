"""A GraphDef's nodes by name, and the questions asked of them before anything is imported."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.frontend.names import TensorName, near_names
from graphkiln.frontend.tensorflow.library import PLACEHOLDERS, Library, Node
from graphkiln.ir import limits
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import TensorType

# Left over from building, saving, training or watching a model: nobody loads it for their results.
_NEVER_OUTPUTS = ("Assign", "Apply", "Save", "Restore", "Scatter", "SparseApply", "ShardedFilename")
_BOOKKEEPING_SCOPES = ("save", "gradients", "Initializer", "AssignMovingAvg", "report_uninitialized_variables")
_LOOP_PARTS = frozenset({"Switch", "RefSwitch", "Enter", "RefEnter", "NextIteration", "LoopCond"})
_FRAME_STEPS = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}
_UNLIKELY_OUTPUTS = frozenset({"Const", "Variable", "VariableV2", "IsVariableInitialized", "VarIsInitializedOp"})


def index_nodes(nodes: Iterable[Proto]) -> dict[str, Proto]:
    by_name: dict[str, Proto] = {}
    for node in nodes:
        if by_name.setdefault(node.name, node) is not node:
            raise InvalidArgumentError(f"Node '{node.name}' is not unique")
    if "" in by_name:
        raise InvalidArgumentError(f"a node of type '{by_name[''].op}' has no name")
    return by_name


class GraphIndex:
    def __init__(self, graph_def: Proto, values: Mapping[str, Any] | None = None) -> None:
        """`values` are those of the Consts that lack their own."""
        count = len(graph_def.node) + sum(len(function.node_def) for function in graph_def.library.function)
        limits.check("nodes", count, "the graph has {} nodes")
        self.values = values or {}
        self.graph_def = graph_def
        self.library = Library(graph_def)
        self.protos = index_nodes(graph_def.node)
        self._last_read: tuple[str, Node] | None = None

    def node(self, name: str) -> Node:
        last = self._last_read
        if last is None or last[0] != name:  # each of a node's results may be asked about in turn
            last = self._last_read = name, self.library.read_node(self.protos[name], {}, self.values.get(name))
        return last[1]

    def find_node(self, name: str, role: str) -> str:
        """`name`, without any `^` or port, if the graph has that node. `role` begins the error if it does not."""
        node = TensorName.parse(name.removeprefix("^")).node
        if node not in self.protos:
            raise InvalidArgumentError(f"{role} {node} was not found in graph{near_names(node, self.protos)}")
        return node

    def find_tensor(self, name: str, role: str) -> TensorName:
        tensor = TensorName(self.find_node(name, role), TensorName.parse(name).port)
        node = self.node(tensor.node)
        if node.signature is not None and tensor.port >= len(node.output_dtypes):
            raise InvalidArgumentError(
                f"Invalid output index {tensor.port} specified for node: {tensor.node}"
                f" ({node.location.op_type} has {len(node.output_dtypes)} outputs)"
            )
        return tensor

    def type_when_fed(self, tensor: TensorName) -> TensorType:
        node = self.node(tensor.node)
        dtype = dtypes.UNKNOWN if node.signature is None else node.output_dtypes[tensor.port]
        return TensorType(node.shape_when_fed(tensor.port), dtype)

    def is_replaced(self, node: str, fed: Collection[TensorName]) -> bool:
        """Whether the node is a placeholder that is fed, so that even control edges from it are satisfied."""
        return (node, 0) in fed and self.protos[node].op in (*PLACEHOLDERS, "PlaceholderWithDefault")

    def needed(self, outputs: Iterable[TensorName], targets: Iterable[str], fed: Collection[TensorName]) -> list[str]:
        """The nodes that run to give `outputs` and run `targets`, in the graph's order."""
        needed = {tensor.node for tensor in outputs if tensor not in fed}
        needed.update(node for node in targets if not self.is_replaced(node, fed))
        pending = list(needed)
        while pending:
            for text in self.protos[pending.pop()].input:
                is_control = text.startswith("^")
                tensor = TensorName.parse(text[is_control:])
                if tensor.node in needed or tensor.node not in self.protos:
                    continue
                if not self.is_replaced(tensor.node, fed) and (is_control or tensor not in fed):
                    needed.add(tensor.node)
                    pending.append(tensor.node)
        return [name for name in self.protos if name in needed]

    def placeholders(self, among: Iterable[str]) -> list[TensorName]:
        return [TensorName(name, 0) for name in among if self.protos[name].op in PLACEHOLDERS]

    def ends(self) -> list[str]:
        """The nodes that no other depends on."""
        used = {TensorName.parse(text.lstrip("^")).node for node in self.protos.values() for text in node.input}
        return [name for name in self.protos if name not in used]

    def likely_outputs(self) -> list[TensorName]:
        """The tensors that the graph exists to compute: those of nodes that nothing uses, but for bookkeeping."""
        returns = [proto for proto in self.protos.values() if proto.op == "_Retval" and proto.input]
        if returns:  # the body of a function, saved as a graph
            returns.sort(key=lambda proto: self.node(proto.name).attrs.get("index", 0))
            return [TensorName.parse(proto.input[0]) for proto in returns]
        looped = self._inside_loops()
        ends = [name for name in self.ends() if name not in looped and self.protos[name].op not in _LOOP_PARTS]
        ends = list(filter(self._result_ports, ends))
        likely = [name for name in ends if not self._is_bookkeeping(name)]
        if not likely:  # a training graph, where summaries and gradients use the predictions
            likely = [name for name in self._last_inference_nodes() if name not in looped]
        return [TensorName(name, port) for name in likely or ends for port in self._result_ports(name)]

    def _result_ports(self, name: str) -> list[int]:
        node = self.node(name)
        if node.signature is None:
            return [0]
        if node.kind.op_type.startswith("FusedBatchNorm") or node.kind.op_type == "Merge":
            return [0]  # the others are statistics, scratch space or an index
        return [port for port, d in enumerate(node.output_dtypes) if d not in (dtypes.RESOURCE, dtypes.VARIANT)]

    def _is_bookkeeping(self, name: str) -> bool:
        proto = self.protos[name]
        op_type: str = proto.op
        if op_type in ("Identity", "ReadVariableOp") and proto.input:
            source = self.protos.get(TensorName.parse(proto.input[0]).node)
            if source is not None and source.op in (*_UNLIKELY_OUTPUTS, *_LOOP_PARTS, "VarHandleOp"):
                return True
        signature = signature_of(op_type)
        changes_variable = signature is not None and any(argument.is_ref for argument in signature.inputs)
        scopes = {scope.rstrip("_0123456789") for scope in name.split("/")[:-1]}
        return (
            op_type in PLACEHOLDERS
            or op_type in _UNLIKELY_OUTPUTS
            or (signature is not None and not signature.outputs)
            or op_type.endswith("Summary")
            or (changes_variable and op_type.startswith(_NEVER_OUTPUTS))
            or not scopes.isdisjoint(_BOOKKEEPING_SCOPES)
        )

    def _last_inference_nodes(self) -> list[str]:
        kept = {name for name in self.protos if not self._is_bookkeeping(name)}
        used = {TensorName.parse(text.lstrip("^")).node for name in kept for text in self.protos[name].input}
        ends = [name for name in self.protos if name in kept and name not in used]
        fed = self.downstream(tensor.node for tensor in self.placeholders(self.protos))
        return [name for name in ends if name in fed and self.protos[name].op not in _LOOP_PARTS]

    @functools.cached_property
    def _users(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for name, proto in self.protos.items():
            for text in proto.input:
                users.setdefault(TensorName.parse(text.lstrip("^")).node, []).append(name)
        return users

    def downstream(self, roots: Iterable[str]) -> set[str]:
        """`roots`, and all the nodes that depend on them."""
        pending = list(roots)
        reached = set(pending)
        while pending:
            fresh = set(self._users.get(pending.pop(), ())) - reached
            reached |= fresh
            pending += fresh
        return reached

    def _inside_loops(self) -> set[str]:
        """The nodes whose results exist once for each iteration, and so cannot be fetched."""
        steps = {name: _FRAME_STEPS[proto.op] for name, proto in self.protos.items() if proto.op in _FRAME_STEPS}
        depths = {name: 0 for name, proto in self.protos.items() if not proto.input} if steps else {}
        pending = list(depths)
        while pending:
            name = pending.pop()
            for user in self._users.get(name, ()):
                if user not in depths:
                    depths[user] = depths[name] + steps.get(user, 0)
                    pending.append(user)
        return {name for name, depth in depths.items() if depth > 0}
