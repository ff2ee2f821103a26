"""`gk.keras.Sequential`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from graphkiln._spec import TensorSpec
from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.layer import Layer, layer_of
from graphkiln.keras._core.lookup import all_or_missing
from graphkiln.keras._core.masks import with_masks
from graphkiln.keras._core.symbolic import KerasTensor
from graphkiln.keras._models.graph import Graph
from graphkiln.keras._models.model import Model
from graphkiln.keras.layers._inputs import InputLayer


class Sequential(Model):
    """Layers that are applied in turn. It is built at once if it starts with an `Input`, and else when first called."""

    def __init__(self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None) -> None:
        self._stack: list[Layer] = []
        self._start: KerasTensor | None = None
        self._results: list[Any] = []
        """What each layer of the stack gives, once there is a start."""
        if isinstance(trainable, str):  # Keras 2 takes the name second
            trainable, name = True, trainable
        super().__init__(name=name, trainable=trainable)
        self._extend(layers or ())

    def add(self, layer: Any) -> None:
        self._extend([layer])

    def pop(self) -> Layer:
        if not self._stack:
            raise misuse("the model has no layers")
        layer = self._stack.pop()
        self._connect()
        return layer

    def _extend(self, layers: Iterable[Any]) -> None:
        for given in layers:
            layer = given._node.layer if isinstance(given, KerasTensor) and given._node else given
            if not isinstance(layer, Layer):
                raise misuse(f"a Sequential is made of layers, got {given!r}")
            if isinstance(layer, InputLayer):
                if self._stack or self._start is not None:
                    raise misuse("an Input can only be the first of a Sequential's layers")
                self._start = layer.output
                continue
            if not self._stack and self._start is None:
                self._start = _declared_input(layer)
            self._stack.append(layer)
        self._connect()

    def _connect(self) -> None:
        del self._results[len(self._stack) :]
        if self._start is not None:
            for layer in self._stack[len(self._results) :]:
                try:
                    self._results.append(layer(self._results[-1] if self._results else self._start))
                except Exception:
                    del self._stack[len(self._results) :]
                    raise
        self._graph = Graph(self._start, self._results[-1]) if self._results else None
        self.built = self._graph is not None
        self._edited()

    def build(self, input_shape: Any = None) -> None:
        if self._graph is not None or self._is_building:  # a call builds each layer as it comes to it
            return
        if not self._stack or input_shape is None:
            raise misuse(f"the model '{self.name}' cannot be built without layers and the shape of its input")
        self._start_with(self._specs_for(input_shape))

    def _start_with(self, spec: TensorSpec) -> None:
        self._start = InputLayer(type_spec=spec, name=f"{self._stack[0].name}_input").output
        self._connect()

    def _as_graph(self) -> Graph:
        if self._graph is None and isinstance(spec := self._built_for, TensorSpec) and spec.shape:
            self._start_with(TensorSpec([None, *spec.shape[1:]], spec.dtype))
        return super()._as_graph()

    def _input_dtype(self) -> str:
        return self._stack[0]._input_dtype() if self._stack else "float32"

    def _children(self) -> Mapping[str, Any]:
        return {"layers": self._stack}

    @property
    def layers(self) -> list[Any]:
        return list(self._stack)

    @property
    def weights(self) -> list[Any]:
        if not self.built and not all(layer.built for layer in self._stack):
            self._as_graph()
        return super().weights

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self._graph is not None:
            return super().call(inputs, mask=mask)
        x = with_masks(inputs, mask)
        for layer in self._stack:
            x = layer(x)
        return x

    def get_config(self) -> dict[str, Any]:
        start = [] if self._start is None or self._start._node is None else [self._start._node.layer]
        entries = [layer._entry() for layer in (*start, *self._stack)]
        return {"name": self.name, "trainable": self.trainable, "layers": entries}

    @classmethod
    def from_config(cls, config: Any) -> Self:
        config = {"layers": config} if isinstance(config, list) else config  # before Keras 2.2.3
        model = cls(all_or_missing(layer_of, config["layers"]), config.get("trainable", True), config.get("name"))
        if config.get("build_input_shape") is not None:
            model.build(config["build_input_shape"])
        return model


def _declared_input(layer: Layer) -> KerasTensor | None:
    """From its `input_shape`, or that of the model that it is."""
    if layer._batch_input_shape is not None:
        spec: Any = TensorSpec(layer._batch_input_shape, layer._input_dtype())
    elif isinstance(layer, Model) and layer._graph is not None and isinstance(layer.input, KerasTensor):
        spec = layer.input.type_spec
    else:
        return None
    start: KerasTensor = InputLayer(type_spec=spec, name=f"{layer.name}_input").output
    return start
