"""What training minimises: as classes, as functions of the same names in lower case, and by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln.keras._core.configured import snake_case
from graphkiln.keras._training import loss_functions
from graphkiln.keras._training.calls import own_arguments
from graphkiln.keras._training.loss import Loss, Wrapping, function_or_object, same_rank
from graphkiln.keras._training.loss_functions import *  # noqa: F403
from graphkiln.keras._training.loss_functions import BY_NAME


def get(identifier: str | Mapping[str, Any] | Any) -> Any:
    """A loss, or a function that gives one, from its name or its config."""
    return function_or_object(Loss, BY_NAME, identifier)


class LossFunctionWrapper(Wrapping, Loss):
    """`LossFunctionWrapper(fn, **its_keywords)`."""

    reduction: str | None = "sum_over_batch_size"
    _function_of = get

    def call(self, y_true: Any, y_pred: Any) -> Any:
        is_pair = hasattr(y_true, "shape") and hasattr(y_pred, "shape")
        return self.fn(*(same_rank(y_true, y_pred) if is_pair else (y_true, y_pred)), **self._options)


class _OfFunction(Loss):
    """Of the one that has its name."""

    reduction: str | None = "sum_over_batch_size"
    _ignored = ("fn",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:
            cls._function = staticmethod(BY_NAME[snake_case(cls.__name__)])

    _function: Any

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self._function(y_true, y_pred, **own_arguments(self, Loss))


class MeanSquaredError(_OfFunction): ...


class MeanAbsoluteError(_OfFunction): ...


class MeanAbsolutePercentageError(_OfFunction): ...


class MeanSquaredLogarithmicError(_OfFunction): ...


class LogCosh(_OfFunction): ...


class Poisson(_OfFunction): ...


class KLDivergence(_OfFunction): ...


class Hinge(_OfFunction): ...


class SquaredHinge(_OfFunction): ...


class CategoricalHinge(_OfFunction): ...


class Huber(_OfFunction):
    delta: float = 1.0


class CosineSimilarity(_OfFunction):
    axis: int = -1


class Dice(_OfFunction):
    reduction: str | None = "sum_over_batch_size"
    name: Any = None
    axis: Any = None


class BinaryCrossentropy(_OfFunction):
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1


class BinaryFocalCrossentropy(_OfFunction):
    apply_class_balancing: bool = False
    alpha: float = 0.25
    gamma: float = 2.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1


class CategoricalCrossentropy(_OfFunction):
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1


class CategoricalFocalCrossentropy(_OfFunction):
    alpha: Any = 0.25
    gamma: float = 2.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1


class SparseCategoricalCrossentropy(_OfFunction):
    from_logits: bool = False
    ignore_class: int | None = None
    reduction: str | None = "sum_over_batch_size"
    axis: int = -1
    label_smoothing: float = 0.0

    _not_in_keras3 = ("axis", "label_smoothing")  # its early releases lack them


class Reduction:
    """Keras 2's names for the values of `reduction`."""

    AUTO, NONE, SUM, SUM_OVER_BATCH_SIZE = "auto", "none", "sum", "sum_over_batch_size"


globals().update(BY_NAME)
__all__ = ["Loss", "Reduction", "get", *Loss._builtin, *loss_functions.__all__]
