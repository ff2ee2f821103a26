"""Layers that are made of a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Self

from graphkiln.keras import activations
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.lookup import custom, is_of_keras, missing
from graphkiln.keras._operations.keras3 import FUNCTIONS
from graphkiln.keras._operations.table import Definition
from graphkiln.keras._operations.tensorflow_functions import function_in


class Lambda(Layer):
    """A file holds a lambda as bytecode, which is never run. `custom_objects` has it under the layer's name."""

    function: Any
    output_shape: Any = None
    mask: Any = None
    arguments: Any = None

    _ignored = ("function_type", "module", "output_shape_type", "output_shape_module", "mask_type", "mask_module")
    _saved_function: Any = None

    def _prepare(self) -> None:
        self.supports_masking = self.mask is not None

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        try:
            taken = inspect.signature(self.function).parameters
        except ValueError:  # a function written in C
            taken = {}  # type: ignore[assignment]
        context = {name: value for name, value in (("mask", mask), ("training", training)) if name in taken}
        return self.function(inputs, **(self.arguments or {}) | context)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        name, wanted = str(config.get("name")), {}
        found = {"function": _supplied(config["function"], config.get("module"), name)}
        if config.get("mask") is not None:
            found["mask"] = _supplied(config["mask"], config.get("mask_module"), f"{name}/mask")
        if found["function"] is None:
            wanted[name] = "a Lambda layer"
        if found.get("mask", True) is None:
            wanted[f"{name}/mask"] = "the mask of a Lambda layer"
        if wanted:
            raise missing(wanted)
        layer = cls(**{**config, **found, "output_shape": None})
        if custom(name) is None and isinstance(config["function"], Mapping):
            layer._saved_function = config["function"]
        return layer

    def get_config(self) -> dict[str, Any]:
        """A function of Keras's or of TensorFlow's is saved with its module, by which it is found again."""
        config, saved = super().get_config(), self._saved_function
        if isinstance(name := config["function"], str):
            is_activation = getattr(activations, name, None) is self.function
            if is_activation or isinstance(self.function, Definition):
                is_of_images = getattr(self.function, "family", None) == "image"
                home = "keras.activations" if is_activation else "keras.ops.image" if is_of_images else "keras.ops"
                saved = {"module": home, "class_name": "function", "config": name, "registered_name": name}
        return config if saved is None else config | {"function": saved}


def _supplied(saved: Any, module: Any, name: str) -> Any:
    """By the layer's name, or by the function's if it was saved by name."""
    if isinstance(saved, Mapping) and saved.get("class_name") == "function":
        saved, module = saved["config"], saved.get("module")
    found = custom(name, saved)
    if found is not None or not isinstance(saved, str) or not is_of_keras({"module": module}):
        return found
    if "activations" in module:
        return activations.get(saved) if saved in activations.__all__ else None
    return FUNCTIONS.get(saved) if module.startswith(("keras.ops", "keras.src.ops")) else function_in(module, saved)


class AddLoss(Layer):
    """What `model.add_loss(tensor)` leaves in a model."""

    unconditional: bool = False
    _autocasts = False

    def call(self, loss: Any) -> Any:
        self.add_loss(loss)
        return loss


class AddMetric(Layer):
    """Keras 2's `model.add_metric(tensor)`. It changes no result, and is not reported."""

    aggregation: Any = None
    metric_name: Any = None

    def call(self, value: Any) -> Any:
        return value
