"""What `fit` tells of its progress."""

from __future__ import annotations

import inspect
import math
import os
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from graphkiln._tracing.errors import misuse

__all__ = [
    "Callback", "EarlyStopping", "History", "LambdaCallback", "LearningRateScheduler", "ModelCheckpoint",
    "ReduceLROnPlateau", "TerminateOnNaN",
]  # fmt: skip


class Callback:
    """A subclass overrides the events that it wants. `logs` has the running metrics by name."""

    model: Any = None
    params: Any = None

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: Any) -> None:
        self.params = params

    def _of_run(self, logs: Any = None) -> None:
        pass

    def _of_part(self, number: int, logs: Any = None) -> None:
        pass

    on_train_begin = on_train_end = on_test_begin = on_test_end = _of_run
    on_epoch_begin = on_epoch_end = on_batch_begin = on_batch_end = on_test_batch_begin = on_test_batch_end = _of_part

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.on_batch_end(batch, logs)


class LambdaCallback(Callback):
    def __init__(self, **events: Callable[..., Any] | None) -> None:
        vars(self).update((name, function) for name, function in events.items() if function is not None)


class History(Callback):
    """What `fit` returns: `history` has a list for each metric, with a value for each of `epoch`."""

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[Any]] = {}

    def on_epoch_end(self, number: int, logs: Any = None) -> None:
        self.epoch.append(number)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)


class TerminateOnNaN(Callback):
    def on_batch_end(self, number: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            self.model.stop_training = True


@dataclass(eq=False)
class LearningRateScheduler(Callback):
    """`schedule(epoch, rate)`, or `schedule(epoch)`, gives the rate of each epoch."""

    schedule: Callable[..., float]
    verbose: int = 0

    def on_epoch_begin(self, number: int, logs: Any = None) -> None:
        given = (number, float(self.model.optimizer.learning_rate))
        self.model.optimizer.learning_rate = self.schedule(*given[: len(inspect.signature(self.schedule).parameters)])

    def on_epoch_end(self, number: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class _Monitoring(Callback):
    monitor: str
    mode: str
    verbose: int
    min_delta: float = 0.0
    best: float | None = None

    def _value(self, logs: Any) -> Any:
        if self.monitor not in logs:
            warnings.warn(f"{type(self).__name__} watches '{self.monitor}', but there are {list(logs)}", stacklevel=5)
        return logs.get(self.monitor)

    def _is_better(self, value: float, other: float | None) -> bool:
        if other is None:
            return not math.isnan(value)
        return (value - other if self._should_rise() else other - value) > abs(self.min_delta)

    def _should_rise(self) -> bool:
        if self.mode in ("min", "max") or self.monitor.endswith("loss"):
            return self.mode == "max"
        metric = self.model._named_metrics().get(self.monitor.removeprefix("val_"))
        if (known := getattr(metric, "_should_rise", None)) is None:
            raise misuse(f"is more of '{self.monitor}' better? Give {type(self).__name__} mode='max' or mode='min'")
        return bool(known)

    def _say(self, epoch: int, text: str) -> None:
        if self.verbose:
            print(f"Epoch {epoch + 1}: {text}")


@dataclass(eq=False)
class EarlyStopping(_Monitoring):
    monitor: str = "val_loss"
    min_delta: float = 0.0
    patience: int = 0
    verbose: int = 0
    mode: str = "auto"
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: int = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = self.best_weights = None

    def on_epoch_end(self, number: int, logs: Any = None) -> None:
        if (value := self._value(logs)) is None or number < self.start_from_epoch:
            return
        self.wait += 1
        if self._is_better(value, self.best):
            self.best, self.best_epoch = value, number
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            self.wait = 0 if self._is_better(value, self.baseline) else self.wait
        elif self.wait >= self.patience and number > 0:
            self.stopped_epoch, self.model.stop_training = number, True
            self._say(number, "stopping early")

    def on_train_end(self, logs: Any = None) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)


@dataclass(eq=False)
class ReduceLROnPlateau(_Monitoring):
    monitor: str = "val_loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = 0
    mode: str = "auto"
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        self.wait = self.cooldown_counter = 0
        self.best = None

    def on_epoch_end(self, number: int, logs: Any = None) -> None:
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        if (value := self._value(logs)) is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._is_better(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr * (1 + 1e-6):  # the rate has been rounded to float32
                self.model.optimizer.learning_rate = lower = max(rate * self.factor, self.min_lr)
                self.wait, self.cooldown_counter = 0, self.cooldown
                self._say(number, f"the learning rate is now {lower:.4g}")


@dataclass(eq=False)
class ModelCheckpoint(_Monitoring):
    """`filepath` may name `{epoch}` and the metrics, as in "model-{epoch:02d}-{val_loss:.2f}.keras"."""

    filepath: str | os.PathLike[str]
    monitor: str = "val_loss"
    verbose: int = 0
    save_best_only: bool = False
    save_weights_only: bool = False
    mode: str = "auto"
    _: KW_ONLY
    save_freq: str = "epoch"
    initial_value_threshold: float | None = None

    def __post_init__(self) -> None:
        if not str(self.filepath).endswith(suffix := ".weights.h5" if self.save_weights_only else ".keras"):
            raise misuse(f"the filepath must end in {suffix}, got '{self.filepath}'")
        if self.save_freq != "epoch":
            raise misuse(f"ModelCheckpoint supports only save_freq='epoch', got {self.save_freq!r}")
        self.best = self.initial_value_threshold

    def on_epoch_end(self, number: int, logs: Any = None) -> None:
        if self.save_best_only and (value := self._value(logs)) is not None:
            if not self._is_better(value, self.best):
                return
            self.best = value
        path = Path(str(self.filepath).format(epoch=number + 1, **logs))
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self._say(number, f"saved {path}")
