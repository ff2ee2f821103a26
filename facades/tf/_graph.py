"""`tf.Graph`: a GraphDef that grows as others are imported into it, with objects for its nodes and tensors."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphkiln._formats.schema import Proto, message_class
from graphkiln._spec import Shape, shape_of
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln.dialects.tf.kinds import GRAPH, data_results
from graphkiln.dialects.tf.lowering.shape_inference import infer_types
from graphkiln.frontend.names import TensorName, near_names
from graphkiln.frontend.tensorflow.attributes import read_attribute, write_attributes
from graphkiln.frontend.tensorflow.graph_index import GraphIndex, index_nodes
from graphkiln.frontend.tensorflow.importer import Entry, import_graph
from graphkiln.frontend.tensorflow.library import GRAPH_DEF_VERSION, Library, Node
from graphkiln.ir.types import TensorType, dtype_of
from graphkiln.runtime.locks import COMPILING
from graphkiln.tf._dtypes import DType


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self.sessions: list[Any] = []


defaults = _Defaults()


@contextlib.contextmanager
def pushed(stack: list[Any], item: Any) -> Iterator[Any]:
    stack.append(item)
    try:
        yield item
    finally:
        del stack[len(stack) - 1 - stack[::-1].index(item)]


def _session(given: Any) -> Any:
    if given is None and not defaults.sessions:
        raise misuse("there is no default session; use `with sess.as_default():`, or pass session=")
    return given or defaults.sessions[-1]


class Operation:
    def __init__(self, graph: Graph, node_def: Proto) -> None:
        self.graph, self.node_def = graph, node_def
        self.name, self.type, self.device = node_def.name, node_def.op, node_def.device

    def _read(self) -> Node:
        return self.graph._library.read_node(self.node_def, {})

    @functools.cached_property
    def outputs(self) -> list[Tensor]:
        node = self._read()
        count = 1 if node.signature is None else len(node.output_dtypes)
        return [Tensor(self, port) for port in range(count)]

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    @property
    def inputs(self) -> list[Tensor]:
        names = (str(TensorName.parse(name)) for name in self.node_def.input if not name.startswith("^"))
        return list(map(self.graph.get_tensor_by_name, names))

    def get_attr(self, name: str) -> Any:
        if name not in self.node_def.attr:
            raise misuse(f"Operation '{self.name}' has no attr named '{name}'")
        attr = self.node_def.attr[name]
        if (kind := attr.WhichOneof("kind")) == "list":
            return list(read_attribute(attr, {}))
        return DType(attr.type) if kind == "type" else getattr(attr, kind)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        _session(session).run(self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Tensor:
    """A result of a node. Its operators add nodes, and `_functions.py` gives it those."""

    __array_ufunc__ = None

    def __init__(self, op: Operation, value_index: int) -> None:
        self.op, self.value_index, self.graph, self.name = op, value_index, op.graph, f"{op.name}:{value_index}"

    @property
    def dtype(self) -> DType:
        node = self.op._read()
        if node.signature is None:
            raise misuse(f"the dtype of '{self.name}' is not known, as TensorFlow has no op named {self.op.type}")
        return DType(node.output_dtypes[self.value_index])

    @property
    def shape(self) -> Shape | None:
        shapes = self.graph._shapes
        if self.name not in shapes and self.op.type in ("Placeholder", "Const"):
            shapes[self.name] = shape_of(TensorType((node := self.op._read()).shape_when_fed(0), node.output_dtypes[0]))
        elif self.name not in shapes:
            shapes |= self.graph._inferred_shapes()
        return shapes.setdefault(self.name, None)

    def get_shape(self) -> Shape | None:
        return self.shape

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return _session(session).run(self, feed_dict)

    def __iter__(self) -> Iterator[Any]:
        rows: Any = self
        return Overloaded.__iter__(rows)

    def __len__(self) -> int:
        if not (shape := self.shape) or shape[0] is None:
            raise misuse(f"the tensor '{self.name}' of shape {shape} has no length until a session runs it")
        return shape[0]

    def __bool__(self) -> bool:
        raise misuse(f"the tensor '{self.name}' has no value until a session runs it")

    def __str__(self) -> str:
        shape = "" if self.shape is None else f" shape={self.shape},"
        return f'Tensor("{self.name}",{shape} dtype={self.dtype.name})'

    def __repr__(self) -> str:
        shape = "<unknown>" if self.shape is None else self.shape
        return f"<tf.Tensor '{self.name}' shape={shape} dtype={self.dtype.name}>"


class Graph:
    def __init__(self) -> None:
        self._def = message_class("GraphDef")(versions={"producer": GRAPH_DEF_VERSION})
        self._library = Library(self._def)
        self._operations: dict[str, Operation] = {}
        self._scopes: set[str] = set()
        self._shapes: dict[str, Shape | None] = {}
        self._collections: dict[str, list[Any]] = {}

    @property
    def version(self) -> int:
        return len(self._operations) + 1

    def as_default(self) -> contextlib.AbstractContextManager[Graph]:
        return pushed(defaults.graphs, self)

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Proto:
        (copy := type(self._def)()).CopyFrom(self._def)
        return copy

    def get_operations(self) -> list[Operation]:
        return list(self._operations.values())

    def get_operation_by_name(self, name: str) -> Operation:
        if TensorName.parse(name).node != name:
            raise misuse(f"Name '{name}' appears to refer to a Tensor, not an Operation")
        if name not in self._operations:
            raise KeyError(f"The graph has no operation named '{name}'{near_names(name, self._operations)}")
        return self._operations[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        node, port = TensorName.parse(name)
        if node == name:
            raise misuse(f"The name '{name}' refers to an Operation, not a Tensor; its first result is '{name}:0'")
        if port >= len(outputs := self.get_operation_by_name(node).outputs):
            raise KeyError(f"The graph has no tensor named '{name}': '{node}' has {len(outputs)} outputs")
        return outputs[port]

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        if not isinstance(obj, str):
            return obj
        return self.get_operation_by_name(obj) if TensorName.parse(obj).node == obj else self.get_tensor_by_name(obj)

    def get_collection(self, name: str, scope: str | None = None) -> list[Any]:
        return [item for item in self._collections.get(name, ()) if not scope or item.name.startswith(scope)]

    def add_to_collection(self, name: str, value: Any) -> None:
        self._collections.setdefault(name, []).append(value)

    def get_all_collection_keys(self) -> list[str]:
        return list(self._collections)

    def finalize(self) -> None:
        """Taken for TensorFlow's sake."""

    def device(self, name: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _free_name(self, wanted: str, is_also_taken: Callable[[str], bool] = lambda _: False) -> str:
        name, count = wanted, 0
        while name in self._operations or name in self._scopes or is_also_taken(name):
            name = f"{wanted}_{(count := count + 1)}"
        return name

    def _add(self, op_type: str, name: str, inputs: Sequence[str] = (), **attrs: Any) -> Operation:
        node = message_class("NodeDef")(name=name, op=op_type, input=inputs)
        write_attributes(node.attr, attrs)
        self._def.node.append(node)
        self._operations[name] = Operation(self, self._def.node[-1])
        return self._operations[name]

    def _tensor_of(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            array = as_array(value)
            return self._add("Const", self._free_name("Const"), value=array, dtype=dtype_of(array.dtype)).outputs[0]
        if value.graph is not self:
            raise misuse(f"the tensor '{value.name}' is of another graph")
        return value

    def _import(self, graph_def: Proto, scope: str, input_map: Mapping[str, Any]) -> Callable[[str], str]:
        """Add its nodes under `scope`. The result gives the new name for a node's or a tensor's old one."""
        nodes, names = index_nodes(graph_def.node), {}
        if missing := [key for key in input_map if TensorName.parse(key).node not in nodes]:
            raise misuse(f"Attempted to map inputs that were not found in graph_def: {missing}")
        known = self._library.functions
        functions = [f for f in graph_def.library.function if known.get(f.signature.name) != f]
        for function in (f for f in functions if f.signature.name in known):
            raise misuse(f"the graph already has another function named '{function.signature.name}'")
        mapped = {TensorName.parse(key): self._tensor_of(value).name for key, value in input_map.items()}
        prefix = scope if not scope or scope.endswith("/") else f"{self._free_name(scope)}/"
        for name in nodes:
            is_free = prefix + name not in self._operations
            names[name] = prefix + name if is_free else self._free_name(prefix + name, nodes.__contains__)

        def renamed(text: str) -> str:
            node = TensorName.parse(text.removeprefix("^")).node
            return text.replace(node, names.get(node, prefix + node), 1)

        for original in graph_def.node:
            (node := self._def.node.add()).CopyFrom(original)
            node.name = names[node.name]
            node.input[:] = [mapped.get(TensorName.parse(text)) or renamed(text) for text in node.input]
            if "frame_name" in node.attr:
                node.attr["frame_name"].s = prefix.encode() + node.attr["frame_name"].s
            self._operations[node.name] = Operation(self, node)
        self._scopes.add(prefix[:-1])
        self._def.library.function.extend(functions)
        self._def.library.gradient.extend(graph_def.library.gradient)
        self._def.versions.producer = min(self._def.versions.producer, graph_def.versions.producer)
        self._library = Library(self._def)
        return renamed

    def _inferred_shapes(self) -> dict[str, Shape | None]:
        """Of all tensors at once, since scripts print them in a loop."""
        with COMPILING:
            module = import_graph(GraphIndex(self._def), [whole := Entry()], whole=whole)
            types = infer_types(module)
        nodes = (op for graph in module.main.body if graph.kind is GRAPH for op in graph.regions[0])
        results = ((op.location.node, port, x) for op in nodes for port, x in enumerate(data_results(op)))
        return {f"{node}:{port}": shape_of(types[x]) for node, port, x in results if x in types}


_global = [Graph()]


def get_default_graph() -> Graph:
    return defaults.graphs[-1] if defaults.graphs else _global[0]


def reset_default_graph() -> None:
    _global[0] = Graph()
