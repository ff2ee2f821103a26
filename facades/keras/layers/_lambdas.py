"""Layers that are made of a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

from graphkiln._tracing.errors import misuse
from graphkiln.keras import activations
from graphkiln.keras._layer import Layer
from graphkiln.keras._lookup import custom, is_of_keras, missing
from graphkiln.keras._symbolic import KerasTensor


class Lambda(Layer):
    """A file holds a lambda as bytecode, which is never run. `custom_objects` has it under the layer's name."""

    function: Any
    output_shape: Any = None  # type: ignore[assignment]
    mask: Any = None
    arguments: Any = None

    _ignored = ("function_type", "module", "output_shape_type", "output_shape_module", "mask_type", "mask_module")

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
        return cls(**{**config, **found, "output_shape": None})


def _supplied(saved: Any, module: Any, name: str) -> Any:
    """By the layer's name, or by the function's if it was saved by name."""
    if isinstance(saved, Mapping) and saved.get("class_name") == "function":
        saved, module = saved["config"], saved.get("module")
    found = custom(name, saved)
    if found is None and isinstance(saved, str) and saved in activations.__all__ and is_of_keras({"module": module}):
        return activations.get(saved) if "activations" in module else None
    return found


class AppliedOp(Layer, listed=False):
    """One op that a function of `gk.ops`, or an operator, has applied to a `KerasTensor`."""

    _is_function = _is_operation = True
    _autocasts = False

    def __init__(self, op_type: str, function: Callable[..., Sequence[Any]]) -> None:
        self._op_type, self._function = op_type, function
        super().__init__()

    def _stem(self) -> str:
        return f"tf.{self._op_type}"

    def call(self, *operands: Any) -> Any:
        return list(self._function(*operands))

    def _entry(self) -> dict[str, Any]:
        if self._op_type not in _OPERATORS:
            raise misuse(
                f"a Keras file cannot hold the op {self._op_type}, which was applied to a KerasTensor; use "
                "gk.keras.ops or a layer in its place, or write a SavedModel with `export`"
            )
        name = _OPERATORS[self._op_type]
        return {
            "module": "keras.src.ops.numpy",
            "class_name": name,
            "config": {"name": self.name},
            "registered_name": name,
        }

    @staticmethod
    def run(compute: Any, operands: Sequence[Any], key: Hashable, again: Callable[..., Sequence[Any]]) -> list[Any]:
        """As a `Tape` does."""
        return list(AppliedOp(key[0] if isinstance(key, tuple) else "function", again)(*operands))


_OPERATORS = {
    "AddV2": "Add",
    "Sub": "Subtract",
    "Mul": "Multiply",
    "RealDiv": "TrueDivide",
    "Neg": "Negative",
    "Pow": "Power",
}
KerasTensor.tape = AppliedOp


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
