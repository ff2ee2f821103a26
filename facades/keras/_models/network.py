"""The part of a model that is a layer made of layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from graphkiln._spec import TensorSpec
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.scopes import state
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.masks import with_masks
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.structures import each, flat, like, only
from graphkiln.keras._core.symbolic import KerasTensor, Node, keras_tensors_in
from graphkiln.keras._models.graph import Graph, names_of
from graphkiln.keras._models.graph_config import config_of_graph, graph_from_config
from graphkiln.keras._models.inputs import as_inputs, as_values
from graphkiln.keras.layers._inputs import InputLayer
from graphkiln.keras.layers._lambdas import AddLoss


class Network(Layer, listed=False):
    """Functional if it is given `inputs` and `outputs`. Otherwise a subclass has a `call`."""

    _autocasts = False

    def __init__(self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any) -> None:
        self._is_functional = inputs is not None or outputs is not None
        self._graph = Graph(inputs, outputs) if self._is_functional else None
        self._layers_as_read: list[Any] | None = None
        super().__init__(name=name, **kwargs)
        self.built = self._is_functional
        if not self.trainable and reading.version is None:
            self.trainable = False  # which now reaches its layers

    def _stem(self) -> str:
        return "functional" if self._is_functional and self._given is None else super()._stem()

    def _children(self) -> Mapping[str, Any]:
        others = {name: item for name, item in super()._children().items() if name != "_layers_as_read"}
        return others if self._graph is None else {"layers": self.layers} | others

    @property
    def layers(self) -> list[Any]:
        if self._graph is None:
            return self._sublayers()
        return [layer for layer in self._layers_as_read or self._graph.layers if not layer._is_operation]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        if (name is None) == (index is None):
            raise misuse("get_layer takes either a name or an index")
        for position, layer in enumerate(layers := self.layers):
            if layer.name == name or index in (position, position - len(layers)):
                return layer
        names = ", ".join(layer.name for layer in layers)
        raise misuse(f"the model has no layer {name or index!r}; its {len(layers)} layers are {names}")

    def reset_states(self) -> None:
        """Those of all its stateful layers."""
        for layer in self._sublayers():
            if isinstance(layer, Network) or getattr(layer, "stateful", False):
                layer.reset_states()

    def _as_graph(self) -> Graph:
        """Its own, or that of a call with inputs like those that it was built for."""
        if self._graph is not None:
            return self._graph
        if not flat(self._built_for):
            raise misuse(
                f"the model '{self.name}' is not built, so its inputs are not known. Start it with gk.keras.Input, or "
                "call `build(input_shape)`, or call it on some data"
            )
        specs = flat(self._built_for)
        names = names_of(each(self._built_for, KerasTensor)) if isinstance(self._built_for, dict) else None
        layers = (
            InputLayer(type_spec=_for_any_batch(spec), name=names[n] if names else f"input_{n + 1}")
            for n, spec in enumerate(specs)
        )
        inputs = like(self._built_for, [layer.output for layer in layers])
        return Graph(inputs, self(inputs))

    def _ends(self) -> Graph:
        if self._graph is None:
            raise AttributeError(f"the model '{self.name}' has no inputs and outputs: it does not start with an Input")
        return self._graph

    @property
    def inputs(self) -> list[KerasTensor]:
        return flat(self._ends().inputs)

    @property
    def outputs(self) -> list[KerasTensor]:
        return flat(self._ends().outputs)

    @property
    def input(self) -> Any:
        return super().input if self._graph is None else only(self._graph.inputs)

    @property
    def output(self) -> Any:
        return super().output if self._graph is None else only(self._graph.outputs)

    @property
    def input_names(self) -> list[str]:
        return names_of(self._ends().inputs)

    @property
    def output_names(self) -> list[str]:
        return names_of(self._ends().outputs)

    def add_loss(self, loss: Any) -> None:
        """A functional model also takes a `KerasTensor` that follows from its inputs."""
        if not isinstance(loss, KerasTensor) or (graph := self._graph) is None:
            return super().add_loss(loss)
        self._graph, self._layers_as_read = Graph(graph.inputs, graph.outputs, [*graph.losses, AddLoss()(loss)]), None
        return self._edited()

    def build(self, input_shape: Any) -> None:
        """Build the layers of a subclass that has no `build` of its own."""
        if not self.built and state.trace is None and not self._is_building:
            self.compute_output_shape(input_shape)

    _is_building = False

    def _build_for(self, inputs: Any, given: Mapping[str, Any]) -> None:
        self._is_building = True
        try:
            super()._build_for(inputs, given)
        finally:
            self._is_building = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and state.trace is None and next(keras_tensors_in(args), None) is None:
            args = (self._as_inputs(args[0]), *args[1:])
        return super().__call__(*args, **kwargs)

    def _infer(self, node: Node) -> None:
        """For inputs like its own, its graph has the answer."""
        graph, specs = self._graph, [(x.type_spec, x._mask_spec) for x in node.inputs]
        is_plain = len(node.args) == 1 and not isinstance(node.args[0], dict) and node.kwargs.keys() <= {"training"}
        if graph and is_plain and specs == [(x.type_spec, None) for x in flat(graph.inputs)]:
            node.give(only(graph.outputs))
        else:
            node.infer()

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self._graph is None:
            return super().call(inputs)
        return only(self._graph.run(flat(self._as_inputs(with_masks(inputs, mask)))))

    def _as_inputs(self, given: Any) -> Any:
        """Arrays or tensors that `call` takes, from any form of them that Keras does."""
        return as_values(given) if self._graph is None else as_inputs(given, self._graph.inputs, self.name)

    def get_config(self) -> dict[str, Any]:
        if self._graph is None:
            return super().get_config()
        return {"name": self.name, "trainable": self.trainable} | config_of_graph(self._graph, self._layers_as_read)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        if "input_layers" not in config:
            return super().from_config(config)
        graph, layers = graph_from_config(config)
        model = cls(graph.inputs, graph.outputs, name=config.get("name"), trainable=config.get("trainable", True))
        model._graph, model._layers_as_read = graph, layers
        return model


def _for_any_batch(spec: Any) -> Any:
    return TensorSpec([None, *spec.shape[1:]], spec.dtype) if isinstance(spec, TensorSpec) and spec.shape else spec
