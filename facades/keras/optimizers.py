"""How training changes a weight, given its gradient. `legacy` has those of Keras before 2.11."""

from __future__ import annotations

import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.variable import Variable
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.configured import is_builtin
from graphkiln.keras._core.lookup import custom, object_or_absent
from graphkiln.keras._core.modules import add_module
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.weight import fill
from graphkiln.keras._training.calls import compiled
from graphkiln.keras._training.lookups import by_lookup, values_of, with_values
from graphkiln.keras._training.optimizer import KEEPS_LEGACY, Optimizer, state_of
from graphkiln.keras._training.schedules import LearningRateSchedule

__all__ = [
    "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lion", "LossScaleOptimizer", "Nadam", "Optimizer",
    "RMSprop", "get", "legacy", "schedules",
]  # fmt: skip


def _averaged(average: Variable, value: Any, kept: float) -> Any:
    return average.assign_add((value - average) * (1.0 - kept)).read_value()


class SGD(Optimizer):
    learning_rate: Any = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["m"]] if self.momentum else []

    def _descent(self, gradient: Any, rate: Any, m: Any = None) -> Any:
        if m is None:
            return gradient * rate
        m.assign(m * self.momentum - gradient * rate)
        return gradient * rate - m * self.momentum if self.nesterov else -m


class RMSprop(Optimizer):
    learning_rate: Any = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["v"], *[["m"]] * bool(self.momentum), *[["mean"]] * bool(self.centered)]

    def _descent(self, gradient: Any, rate: Any, v: Any, m: Any = None, mean: Any = None) -> Any:
        spread = _averaged(v, by_lookup(ops.square, gradient), self.rho)
        if mean is not None:
            spread -= ops.square(_averaged(mean, gradient, self.rho))
        is_outside = self._is_legacy and m is None
        step = rate * gradient / (ops.sqrt(spread) + self.epsilon if is_outside else ops.sqrt(spread + self.epsilon))
        return step if m is None else m.assign(self.momentum * m + step).read_value()


class Adagrad(Optimizer):
    learning_rate: Any = 0.001
    initial_accumulator_value: float = 0.1
    epsilon: float = 1e-7

    def _prepare(self) -> None:
        super()._prepare()
        self._first_value = self.initial_accumulator_value

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["v"]]

    def _descent(self, gradient: Any, rate: Any, v: Any) -> Any:
        v.assign_add(by_lookup(ops.square, gradient))
        return rate * gradient / (ops.sqrt(v) + self.epsilon if self._is_legacy else ops.sqrt(v + self.epsilon))


class Adadelta(Optimizer):
    learning_rate: Any = 0.001
    rho: float = 0.95
    epsilon: float = 1e-7

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["v", "moved"]]

    def _descent(self, gradient: Any, rate: Any, v: Any, moved: Any) -> Any:
        squares = by_lookup(ops.square, gradient)
        ratio = (moved + self.epsilon) / (_averaged(v, squares, self.rho) + self.epsilon)
        _averaged(moved, ratio * squares, self.rho)
        return rate * ops.sqrt(ratio) * gradient


class _Moments(Optimizer):
    learning_rate: Any = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["m", "v"]]

    def _filled(self, beta: float, like: Any) -> Any:
        """How much of a running average that began at zero is made of gradients."""
        return 1.0 - beta ** ops.cast(self.iterations + 1, like.dtype)


class Adam(_Moments):
    learning_rate: Any = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    amsgrad: bool = False

    _only = {"adaptive_epsilon": False}

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["m", "v"], *[["largest"]] * bool(self.amsgrad)]

    def _descent(self, gradient: Any, rate: Any, m: Any, v: Any, largest: Any = None) -> Any:
        size = rate * ops.sqrt(self._filled(self.beta_2, rate)) / self._filled(self.beta_1, rate)
        spread = _averaged(v, by_lookup(ops.square, gradient), self.beta_2)
        if largest is not None:
            spread = largest.assign(ops.maximum(largest, spread))
        return _averaged(m, gradient, self.beta_1) * size / (ops.sqrt(spread) + self.epsilon)


class AdamW(Adam):
    learning_rate: Any = 0.001
    weight_decay: float | None = 0.004


class Adamax(_Moments):
    def _descent(self, gradient: Any, rate: Any, m: Any, v: Any) -> Any:
        v.assign(ops.maximum(self.beta_2 * v, by_lookup(ops.abs, gradient)))
        return rate / self._filled(self.beta_1, rate) * _averaged(m, gradient, self.beta_1) / (v + self.epsilon)


class Nadam(_Moments):
    _renamed = {"schedule_decay": "decay"}

    def _prepare(self) -> None:
        super()._prepare()
        self._product = state_of(np.float32(1), "u_product")

    def _momentum(self, step: Any) -> Any:
        return self.beta_1 * (1.0 - 0.5 * 0.96 ** (step * ((self.decay or 0.004) if self._is_legacy else 1.0)))

    def _begin_step(self) -> Any:
        """Here `decay` is that of the momentum."""
        self._product.assign(self._product * self._momentum(ops.cast(self.iterations + 1, "float32")))
        return ops.cast(self.learning_rate, "float32")

    def _descent(self, gradient: Any, rate: Any, m: Any, v: Any) -> Any:
        now, following = (self._momentum(ops.cast(self.iterations + n, rate.dtype)) for n in (1, 2))
        product = ops.cast(self._product, rate.dtype)
        ahead = following / (1.0 - product * following) * _averaged(m, gradient, self.beta_1)
        spread = _averaged(v, by_lookup(ops.square, gradient), self.beta_2) / self._filled(self.beta_2, rate)
        return (ahead + (1.0 - now) / (1.0 - product) * gradient) * rate / (ops.sqrt(spread) + self.epsilon)

    def _state_for(self, weights: Sequence[Variable]) -> list[Any]:
        return [*super()._state_for(weights), self._product]

    def _restore(self, weights: Sequence[Variable], arrays: Sequence[Array]) -> bool:
        """Versions keep the product in different places, or not at all. It has vanished by the 10,000th step."""
        fits = super()._restore(weights, arrays)
        fill(self._product, np.prod(self._momentum(np.arange(min(self.iterations.numpy(), 10_000)) + 1)))
        return fits


class Lion(Optimizer):
    learning_rate: Any = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.99

    def _slot_groups(self) -> Sequence[Sequence[str]]:
        return [["m"]]

    def _descent(self, gradient: Any, rate: Any, m: Any) -> Any:
        step = rate * ops.sign(m * self.beta_1 + gradient * (1.0 - self.beta_1))
        _averaged(m, gradient, self.beta_2)
        return step


class LossScaleOptimizer(Optimizer):
    """Scales the loss so that float16 gradients do not vanish. A step where they overflow only halves the scale."""

    inner_optimizer: Any
    initial_scale: float = 2.0**15
    dynamic_growth_steps: int = 2000

    _only = {"dynamic": True}

    def _converted(self, name: str, value: Any) -> Any:
        if name == "inner_optimizer":
            return get(value)
        return self.inner_optimizer._learning_rate if name == "learning_rate" else super()._converted(name, value)

    def _prepare(self) -> None:
        super()._prepare()
        self.iterations = self.inner_optimizer.iterations
        self.step_counter = state_of(np.int32(0), "step_counter")
        self.dynamic_scale = state_of(np.float32(self.initial_scale), "dynamic_scale")

    def build(self, variables: Iterable[Variable]) -> None:
        self.inner_optimizer.build(variables := list(variables))
        super().build(variables)

    def _state_for(self, weights: Sequence[Variable]) -> list[Any]:
        own = [self.iterations, state_of(np.float32(0), "learning_rate"), self.step_counter, self.dynamic_scale]
        return [*own, *self.inner_optimizer._state_for(weights)]

    def _restore(self, weights: Sequence[Variable], arrays: Sequence[Array]) -> bool:
        self.build(weights)
        own = [] if reading.is_keras2 else arrays[:4]
        for variable, value in zip((self.step_counter, self.dynamic_scale), own[2:]):
            fill(variable, value)
        return bool(self.inner_optimizer._restore(weights, arrays[len(own) :]))

    def scale_loss(self, loss: Any) -> Any:
        return loss * ops.cast(self.dynamic_scale, loss.dtype)

    @compiled
    def _step(self, gradients: Sequence[Any], weights: Sequence[Variable]) -> None:
        scale, count = self.dynamic_scale.read_value(), self.step_counter + 1
        is_finite = ops.reduce_all([True, *(ops.reduce_all(ops.is_finite(values_of(g))) for g in gradients)])
        changing = [*weights, *self.inner_optimizer._state_for(weights)]
        before = [variable.read_value() for variable in changing]
        unscaled = [with_values(g, values_of(g) / ops.cast(scale, w.dtype)) for g, w in zip(gradients, weights)]
        self.inner_optimizer._step(unscaled, weights)
        for variable, value in zip(changing, before):
            variable.assign(ops.where(is_finite, variable, value))
        grows = count >= self.dynamic_growth_steps
        self.dynamic_scale.assign(scale * ops.where(is_finite, ops.where(grows, 2.0, 1.0), 0.5))
        self.step_counter.assign(ops.where(is_finite & ~grows, count, 0))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {name: config[name] for name in ("name", "inner_optimizer", "initial_scale", "dynamic_growth_steps")}


def _as_legacy(kind: type[Optimizer]) -> type[Optimizer]:
    attributes = {"_is_legacy": True, "__module__": f"{__name__}.legacy"}
    return types.new_class(kind.__name__, (kind,), {"listed": False}, lambda body: body.update(attributes))


_OLD_KINDS = (SGD, RMSprop, Adagrad, Adadelta, Adam, Adamax, Nadam)
legacy = add_module(__name__, "legacy", **{kind.__name__: _as_legacy(kind) for kind in _OLD_KINDS})
schedules = add_module(
    __name__, "schedules", LearningRateSchedule=LearningRateSchedule, **LearningRateSchedule._builtin
)


def get(identifier: Any) -> Any:
    """An optimizer from its name or its config."""
    if isinstance(identifier, str):
        return object_or_absent(Optimizer, identifier if custom(identifier) else identifier.lower())
    if not isinstance(identifier, Mapping):
        return object_or_absent(Optimizer, identifier)
    name = str(identifier.get("class_name"))
    if reading.is_keras2 and not custom(name):  # which calls its own "Custom>Adam"
        identifier = {**identifier, "class_name": name.removeprefix("Custom>").removesuffix("V3")}
    optimizer = object_or_absent(Optimizer, identifier)
    is_old = reading.is_keras2 and identifier.get("config", {}).get("is_legacy_optimizer", True)
    if isinstance(optimizer, Optimizer) and is_builtin(optimizer) and (is_old or identifier.get(KEEPS_LEGACY)):
        optimizer._is_legacy = True
    return optimizer
