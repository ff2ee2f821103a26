"""The base of losses, and what they share with metrics: weights, masks and shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.trace import Tensor
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.keras._core.configured import Configured, as_config, is_builtin, snake_case
from graphkiln.keras._core.lookup import custom, object_or_absent
from graphkiln.keras._core.masks import mask_of
from graphkiln.keras._core.policy import is_float, policy_of
from graphkiln.keras._core.structures import each
from graphkiln.keras._training.calls import compiled

EPSILON = 1e-7
_MEANS = ("sum_over_batch_size", "mean")
_REDUCTIONS = (*_MEANS, "mean_with_sample_weight", "sum", "none", None)


class Loss(Configured, module="keras.losses", listed=False):
    """A subclass has `call(y_true, y_pred)`, which gives a value for each sample."""

    name: Any = None
    reduction: str | None = "sum_over_batch_size"
    dtype: Any = None

    _not_in_keras3: ClassVar[tuple[str, ...]] = ("dtype",)

    def _prepare(self) -> None:
        self.name = self.name or snake_case(type(self).__name__)
        self.reduction = _MEANS[0] if self.reduction == "auto" else self.reduction
        if self.reduction not in _REDUCTIONS:
            raise misuse(f"reduction must be one of {_REDUCTIONS}, got {self.reduction!r}")

    def call(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no method `call`")

    @compiled
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        dtype = policy_of(self.dtype).variable_dtype
        losses = self.call(*each((y_true, y_pred), lambda x: ops.cast(x, dtype)))
        values, weights = ops.cast(losses, dtype), sample_weight
        if masks := [mask for x in (y_pred, losses) if (mask := mask_of(x)) is not None]:
            mask = ops.cast(masks[0] & masks[1] if masks[1:] else masks[0], dtype)
            kept = ops.divide_no_nan(mask, ops.reduce_mean(mask)) if self.reduction in _MEANS else mask
            weights = masked(weights, kept)
        if weights is not None:
            values, weights = same_rank(values, ops.cast(weights, dtype))
            values = values * leading(weights, values)
        if self.reduction in ("none", None) or not values.shape:
            return values
        if self.reduction == "sum":
            return ops.reduce_sum(values)
        is_weighted = self.reduction == "mean_with_sample_weight" and weights is not None
        count = ops.reduce_sum(weights) if is_weighted else ops.cast(ops.size(values), dtype)
        return ops.divide_no_nan(ops.reduce_sum(values), count)


class Wrapping:
    """For a loss or a metric that is made of a function and its keyword arguments."""

    _module: ClassVar[str]
    _function_of: ClassVar[Callable[[Any], Any]]

    def __init__(self, fn: Any, *args: Any, **kwargs: Any) -> None:
        self.fn = type(self)._function_of(fn)
        own = {name: kwargs.pop(name) for name in ("name", "reduction", "dtype") if name in kwargs}
        self._options = kwargs
        super().__init__(*args, **own)

    def get_config(self) -> dict[str, Any]:
        if isinstance(fn := as_config(self.fn), str) and is_builtin(self.fn):
            fn = {"module": self._module, "class_name": "function", "config": fn, "registered_name": fn}
        config: Mapping[str, Any] = super().get_config()  # type: ignore[misc]
        return {**config, "fn": fn, **as_config(self._options)}


def function_or_object(family: type[Configured], functions: Mapping[str, Any], given: Any) -> Any:
    """A file may name one that the user has not supplied, which then fails when it is used."""
    match given:
        case str(name) | {"class_name": "function", "config": str(name)}:
            if (found := custom(name) or functions.get(name)) is not None:
                return found() if isinstance(found, type) else found
        case {"class_name": "__lambda__"}:
            given = "<lambda>"
    return object_or_absent(family, given)


def same_rank(a: Any, b: Any) -> tuple[Any, Any]:
    """Where one has a last axis of 1 that the other lacks, a vector gains it, and anything else loses it."""
    if len(a.shape) == len(b.shape) + 1 and a.shape[-1] == 1:
        return (a, b[:, None]) if len(b.shape) == 1 else (ops.squeeze(a, -1), b)
    if len(b.shape) == len(a.shape) + 1 and b.shape[-1] == 1:
        return same_rank(b, a)[::-1]
    return a, b


def as_floats(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    y_pred = ops.convert_to_tensor(y_pred)
    y_pred = y_pred if is_float(y_pred.dtype) else ops.cast(y_pred, "float32")
    return same_rank(ops.cast(y_true, y_pred.dtype), y_pred)


def leading(weights: Any, values: Any) -> Any:
    """Weights go with the first axes of the values."""
    missing = len(values.shape) - len(weights.shape)
    return weights[(..., *[None] * missing)] if missing > 0 else weights


def masked(weights: Any, mask: Any) -> Any:
    if weights is None or mask is None:
        return mask if weights is None else weights
    mask, weights = same_rank(ops.cast(mask, "float32"), ops.cast(weights, "float32"))
    return leading(weights, mask) * mask


def logits_of(y: Any, activation: str) -> Any:
    """What went into the op that gave `y`, if it is of that type. Their logarithm is exact where that of `y` is not."""
    value = y._value
    while value.op is not None and op_type_of(value.op) in ("Cast", "Identity"):
        value = value.op.operands[0]
    if value.op is None or op_type_of(value.op) != activation:
        return None
    return ops.cast(Tensor(y._trace, value.op.operands[0]), y.dtype)
