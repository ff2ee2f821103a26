"""The layers of their own that the models in `keras.applications` have in their files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from graphkiln import ops
from graphkiln.keras import initializers
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.lookup import missing


class _OfApplications(Layer):
    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Users have layers of these names too, and an HDF5 file does not say whose it has."""
        if config.keys() - Layer._defaults.keys() != cls._defaults.keys() - Layer._defaults.keys():
            raise missing({cls.__name__: "a custom layer"})
        return cls(**config)


class LayerScale(_OfApplications):
    init_values: float
    projection_dim: int

    _module = "keras.src.applications.convnext"

    def build(self, input_shape: Any) -> None:
        self.gamma = self._weight("gamma", self.projection_dim, initializer=initializers.Constant(self.init_values))

    def call(self, x: Any) -> Any:
        return x * self.gamma


class StochasticDepth(_OfApplications):
    drop_path_rate: float

    _module = "keras.src.applications.convnext"

    def call(self, x: Any, training: bool | None = None) -> Any:
        if not training:
            return x
        return ops.nn.dropout(x, self.drop_path_rate, [ops.shape(x)[0], *[1] * (len(x.shape) - 1)])


class CustomScaleLayer(_OfApplications):
    scale: float

    _module = "keras.src.applications.inception_resnet_v2"

    def call(self, inputs: Any) -> Any:
        return inputs[0] + inputs[1] * self.scale


Layer._builtin["Custom>CustomScaleLayer"] = CustomScaleLayer  # Keras 2 registers it
