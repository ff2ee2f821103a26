"""`Pipeline`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.layer import Layer, layer_of
from graphkiln.keras._core.lookup import all_or_missing


class Pipeline(Layer):
    """Preprocessing layers that are applied in turn."""

    layers: Any

    def _prepare(self) -> None:
        self.layers = all_or_missing(layer_of, self.layers)
        if not all(isinstance(layer, Layer) for layer in self.layers):
            raise misuse(f"a Pipeline is made of layers, got {self.layers!r:.200}")

    def _children(self) -> Mapping[str, Any]:
        return {"layers": self.layers}

    def _input_dtype(self) -> str:
        return str(self.layers[0]._input_dtype()) if self.layers else super()._input_dtype()

    def call(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key in ("layers", "name")}
