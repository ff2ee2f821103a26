"""Learning rates that follow from the number of steps so far."""

from __future__ import annotations

import math
from typing import Any

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.configured import Configured
from graphkiln.keras._training.calls import compiled


class LearningRateSchedule(Configured, module="keras.optimizers.schedules", listed=False):
    """A subclass has `__call__(step)`."""

    _ignored = ("name",)

    @compiled
    def __call__(self, step: Any) -> Any:
        return self._at(ops.cast(step, "float32"))

    def _at(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no method `__call__`")

    def _converted(self, name: str, value: Any) -> Any:
        if name.endswith("decay_steps") and value <= 0:
            raise misuse(f"{name} must be positive, got {value}")
        return value


class _Decay(LearningRateSchedule):
    initial_learning_rate: float
    decay_steps: int
    decay_rate: float
    staircase: bool = False

    def _periods(self, step: Any) -> Any:
        return ops.floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_Decay):
    def _at(self, step: Any) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_Decay):
    def _at(self, step: Any) -> Any:
        return self.initial_learning_rate / (1.0 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    boundaries: Any
    values: Any

    def _prepare(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise misuse(f"{len(self.boundaries)} boundaries need one value more, got {len(self.values)} values")

    def _at(self, step: Any) -> Any:
        passed = ops.reduce_sum(ops.cast(step > ops.constant(self.boundaries, "float32"), "int32"))
        return ops.gather(ops.constant(self.values, "float32"), passed)


class PolynomialDecay(LearningRateSchedule):
    initial_learning_rate: float
    decay_steps: int
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False

    def _at(self, step: Any) -> Any:
        cycles = ops.maximum(ops.ceil(step / self.decay_steps), 1.0) if self.cycle else 1.0
        left = ops.maximum(1.0 - step / (self.decay_steps * cycles), 0.0)
        return (self.initial_learning_rate - self.end_learning_rate) * left**self.power + self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    initial_learning_rate: float
    decay_steps: int
    alpha: float = 0.0
    name: str = "CosineDecay"
    warmup_target: float | None = None
    warmup_steps: int = 0

    def _at(self, step: Any) -> Any:
        first = self.initial_learning_rate
        peak, warmup = (first, 0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        falling = (1.0 - self.alpha) * _half_wave(ops.minimum((step - warmup) / self.decay_steps, 1.0)) + self.alpha
        return ops.where(step < warmup, first + (peak - first) * step / max(warmup, 1), peak * falling)


class CosineDecayRestarts(LearningRateSchedule):
    initial_learning_rate: float
    first_decay_steps: int
    t_mul: float = 2.0
    m_mul: float = 1.0
    alpha: float = 0.0

    def _at(self, step: Any) -> Any:
        time, ratio = step / self.first_decay_steps, self.t_mul
        if ratio == 1:
            restarts, part = ops.floor(time), time - ops.floor(time)
        else:  # period n begins at (ratio**n - 1) / (ratio - 1)
            restarts = ops.floor(ops.log(1.0 + time * (ratio - 1.0)) / math.log(ratio))
            part = (time - (ratio**restarts - 1.0) / (ratio - 1.0)) / ratio**restarts
        return self.initial_learning_rate * ((1.0 - self.alpha) * self.m_mul**restarts * _half_wave(part) + self.alpha)


def _half_wave(part: Any) -> Any:
    return 0.5 * (1.0 + ops.cos(math.pi * part))
