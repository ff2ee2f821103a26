"""The base of metrics, and those that are means."""

from __future__ import annotations

from typing import Any, Self, cast

import numpy as np

from graphkiln import ops
from graphkiln.keras import initializers
from graphkiln.keras._core.configured import Configured, snake_case
from graphkiln.keras._core.masks import mask_of
from graphkiln.keras._core.policy import policy_of
from graphkiln.keras._core.weight import Weight, fill
from graphkiln.keras._training.calls import compiled
from graphkiln.keras._training.loss import masked, same_rank


class Metric(Configured, module="keras.metrics", listed=False):
    """A subclass makes its state with `add_weight`, and has `update_state` and `result`."""

    name: Any = None
    dtype: Any = None

    _should_rise: bool | None = None
    """Whether more is better, if that is known."""
    variables = cast(list[Weight], None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in {"update_state", "result"} & vars(cls).keys():
            setattr(cls, name, compiled(vars(cls)[name]))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.variables = []
        return self

    def _converted(self, name: str, value: Any) -> Any:
        if name == "name":
            return value or snake_case(type(self).__name__)
        return policy_of(value).variable_dtype if name == "dtype" else value

    def add_weight(
        self, *args: Any, name: str = "variable", shape: Any = (), initializer: Any = "zeros", dtype: Any = None
    ) -> Weight:
        """By position it takes Keras 3's `shape, initializer`, or Keras 2's `name, shape`."""
        if args and isinstance(args[0], str):
            name, shape = (*args, shape)[:2]
        else:
            shape, initializer = (*args, *(shape, initializer)[len(args) :])
        weight = Weight(shape, dtype or self.dtype, f"{self.name}/{name}", trainable=False)
        with ops.init_scope():
            fill(weight, initializers.get(initializer)(weight.shape, dtype=weight.dtype))
        self.variables.append(weight)
        return weight

    add_variable = add_weight

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no method `update_state`")

    def result(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no method `result`")

    def reset_state(self) -> None:
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    def reset_states(self) -> None:
        """Keras 2's name."""
        self.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()


class Sum(Metric):
    def _prepare(self) -> None:
        self.total = self.add_weight(name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        values, weights = _weighted(values, sample_weight, self.dtype, ops.reduce_sum)
        self.total.assign_add(ops.reduce_sum(values * weights))

    def result(self) -> Any:
        return self.total.read_value()


class Mean(Metric):
    """Of samples, each of which counts as the mean of its own values."""

    def _prepare(self) -> None:
        self.total, self.count = self.add_weight(name="total"), self.add_weight(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        values, weights = _weighted(values, sample_weight, self.dtype, ops.reduce_mean)
        for variable, terms in ((self.total, values * weights), (self.count, weights)):
            variable.assign_add(ops.reduce_sum(ops.reduce_mean(terms, list(range(1, len(terms.shape))))))

    def result(self) -> Any:
        return ops.divide_no_nan(self.total, self.count)


class MeanOfValues(Mean, listed=False):
    """Of what `_values` gives for targets and outputs."""

    def _values(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        values = self._values(ops.cast(y_true, self.dtype), ops.cast(y_pred, self.dtype))
        super().update_state(values, masked(masked(sample_weight, mask_of(y_pred)), mask_of(values)))


def _weighted(values: Any, weights: Any, dtype: Any, reduce: Any) -> tuple[Any, Any]:
    """The values, reduced over the axes that the weights lack, and a weight for each."""
    values = ops.cast(values, dtype)
    if weights is None:
        return values, ops.ones_like(values)
    values, weights = same_rank(values, ops.cast(weights, dtype))
    values = reduce(values, list(range(len(weights.shape), len(values.shape))))
    return values, weights * ops.ones_like(values)
