"""A functional model's graph as a config. Keras 2's form and Keras 3's are read, and Keras 3's is written."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any

from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.configured import as_config
from graphkiln.keras._core.layer import layer_of
from graphkiln.keras._core.lookup import all_or_missing
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.structures import each, flat, only
from graphkiln.keras._core.symbolic import KerasTensor, Node, replaced
from graphkiln.keras._models.graph import Graph
from graphkiln.keras.layers._inputs import InputLayer
from graphkiln.keras.layers._lambdas import AddLoss

_KEEPS_TRAINING_ARGUMENT = (3, 16)
"""Earlier versions of Keras 3 save each node's `training`, and override it with the model's at each call."""


class _NotYet(Exception):
    """A node needs a tensor of one that comes later in the config."""


def graph_from_config(config: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
    """Also all of the layers, in the config's order, which is that of the weights in the same file."""
    entries = {entry.get("name") or entry["config"]["name"]: entry for entry in config["layers"]}
    if len(entries) < len(config["layers"]):
        raise misuse("two layers of the model have the same name")
    layers = dict(zip(entries, all_or_missing(layer_of, entries.values())))
    wiring = _Wiring(layers, config)
    pending = {name: collections.deque(entry.get("inbound_nodes") or ()) for name, entry in entries.items()}
    while pending := {name: nodes for name, nodes in pending.items() if nodes}:
        if not sum([wiring.call_all(name, nodes) for name, nodes in pending.items()]):
            raise misuse(f"the layer '{next(iter(pending))}' takes a tensor that no layer gives")
    try:
        inputs, outputs = (wiring.tensors(config[side]) for side in ("input_layers", "output_layers"))
    except _NotYet as error:
        raise misuse(f"the layer '{error}' does not give a tensor that the model needs") from None
    losses = [call[0] for name, layer in layers.items() if isinstance(layer, AddLoss) for call in wiring.calls[name]]
    return Graph(only(inputs), only(outputs), losses), list(layers.values())


class _Wiring:
    def __init__(self, layers: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self._layers = layers
        self.calls: dict[str, list[list[KerasTensor]]] = {
            name: [layer._nodes[0].outputs] if isinstance(layer, InputLayer) else [] for name, layer in layers.items()
        }
        """The outputs of each call of each layer."""
        nodes = [node for entry in config["layers"] for node in entry.get("inbound_nodes") or ()]
        self._first: dict[str, int] = {}
        """The number of a layer's first call. Some versions count a nested model's own graph as its call 0."""
        if any(isinstance(node, Mapping) for node in nodes):
            self._first = {name: 1 for name, layer in layers.items() if _counts_itself(layer)}
        else:
            self._with_references([nodes, config["output_layers"]], self._note_number)

    def _note_number(self, name: str, call: int, position: int, kwargs: Any = None) -> None:
        if hasattr(self._layers.get(name), "_graph"):
            self._first[name] = min(self._first.get(name, 1), call)
        self._with_references(kwargs, self._note_number)

    def _with_references(self, item: Any, tensor: Callable[..., Any]) -> Any:
        """Keras 2 writes a tensor as [layer, call, position], and the call's keywords after each of its inputs."""
        match item:
            case [str(name), int(), int()] | [str(name), int(), int(), dict()] if name in self._layers:
                return tensor(*item)
            case [str("_CONSTANT_VALUE"), -1, value, *kwargs]:
                return tensor(None, 0, value, *kwargs)
            case {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, position]}}:
                return self._output(name, call, position)
            case dict():
                return {key: self._with_references(inner, tensor) for key, inner in item.items()}
            case list() | tuple():
                return type(item)(self._with_references(inner, tensor) for inner in item)
            case slice():
                return slice(*(self._with_references(x, tensor) for x in (item.start, item.stop, item.step)))
        return item

    def _output(self, name: str, call: int, position: int) -> KerasTensor:
        if name not in self.calls:
            raise misuse(f"the config connects a layer '{name}' that it does not have")
        if not 0 <= call < len(self.calls[name]) or not 0 <= position < len(self.calls[name][call]):
            raise _NotYet(name)
        return self.calls[name][call][position]

    def tensors(self, item: Any) -> Any:
        return self._with_references(
            item, lambda name, call, position: self._output(name, max(call - self._first.get(name, 0), 0), position)
        )

    def call_all(self, name: str, nodes: collections.deque[Any]) -> int:
        """Make the calls whose inputs are there, and say how many."""
        layer, count = self._layers[name], len(nodes)
        while nodes:
            try:
                args, kwargs = self._arguments(layer, nodes[0])
            except _NotYet:
                break
            layer(*args, **kwargs)
            if not layer._nodes:
                raise misuse(f"the layer '{name}' takes no tensor")
            self.calls[name].append(layer._nodes[-1].outputs)
            nodes.popleft()
        return count - len(nodes)

    def _arguments(self, layer: Any, node: Any) -> tuple[Any, dict[str, Any]]:
        if isinstance(node, Mapping):
            args, kwargs = self._with_references([node["args"], node["kwargs"]], lambda *plain: list(plain))
            version = reading.version or _KEEPS_TRAINING_ARGUMENT
            if version < _KEEPS_TRAINING_ARGUMENT and (len(version) > 1 or not kwargs.get("training")):
                kwargs.pop("training", None)
            return args, kwargs
        keywords: dict[str, Any] = {}

        def tensor(name: str | None, call: int, position: Any, kwargs: Any = None) -> Any:
            keywords.update(self.tensors(kwargs or {}))
            return self.tensors([name, call, position]) if name is not None else position

        inputs = self._with_references(node, tensor)
        return [inputs if layer._is_function else only(inputs)], keywords


def _counts_itself(layer: Any) -> bool:
    return getattr(layer, "_is_functional", False)


def config_of_graph(graph: Graph, order: list[Any] | None) -> dict[str, Any]:
    """`order` is that of the layers' weights, if it is not the graph's."""
    inner = (x for x in flat(graph.inputs) if x._node.inputs)
    stand_ins = {id(x): InputLayer(type_spec=x.type_spec, name=f"{x.name}_input").output for x in inner}
    starts = [stand_ins.get(id(x), x)._node for x in flat(graph.inputs)]
    calls: dict[Any, list[Node]] = {node.layer: [node] for node in starts}
    calls |= {layer: [] for layer in order or graph.layers if layer not in calls}
    for node in graph.all_nodes:
        calls[node.layer].append(node)

    def reference(x: Any, first: int = 0) -> list[Any]:
        x = stand_ins.get(id(x), x)
        return [x.name, first + calls[x._node.layer].index(x._node), x._node.position_of(x)]

    def end(x: Any) -> list[Any]:
        return reference(x, int(_counts_itself(x._node.layer)))

    def tensor(x: KerasTensor) -> dict[str, Any]:
        config = {"shape": as_config(x.shape), "dtype": as_config(x.dtype), "keras_history": reference(x)}
        return {"class_name": "__keras_tensor__", "config": config}

    def arguments(node: Node) -> dict[str, Any]:
        args, kwargs = replaced([list(node.args), node.kwargs], tensor)
        return {"args": as_config(args), "kwargs": as_config(kwargs)}

    def entry(layer: Any, nodes: list[Node]) -> Any:
        if len(nodes) == 1 and (other := layer._saved_as(nodes[0])):
            layer, nodes = other.layer, [other]
        return layer._entry() | {"name": layer.name, "inbound_nodes": [arguments(n) for n in nodes if n.inputs]}

    entries = [entry(layer, nodes) for layer, nodes in calls.items()]
    ends = {"input_layers": graph.inputs, "output_layers": graph.outputs}
    listed = {side: [x] if isinstance(x, KerasTensor) else x for side, x in ends.items()}
    return {"layers": entries} | {side: as_config(each(x, end)) for side, x in listed.items()}
