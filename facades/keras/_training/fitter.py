"""`Model.fit` and `evaluate`."""

from __future__ import annotations

import itertools
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from graphkiln._tracing.errors import misuse
from graphkiln.keras._training.batches import batches_of, count_of, is_in_batches, is_indexed, unpacked
from graphkiln.keras._training.steps import Steps
from graphkiln.keras._training.trainer import Trainer, reported
from graphkiln.keras.callbacks import Callback, History


class Fitter(Trainer, listed=False):
    history = cast(Any, None)
    _stops = False

    @property
    def stop_training(self) -> bool:
        """A callback sets it to end `fit`."""
        return self._stops

    @stop_training.setter
    def stop_training(self, value: bool) -> None:
        self._stops = value

    def fit(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, epochs: int = 1, verbose: Any = "auto",
        callbacks: Iterable[Callback] | None = None, validation_split: float = 0.0, validation_data: Any = None,
        shuffle: Any = True, class_weight: Mapping[Any, float] | None = None, sample_weight: Any = None,
        initial_epoch: int = 0, steps_per_epoch: int | None = None, validation_steps: int | None = None,
        validation_batch_size: int | None = None, validation_freq: Any = 1, *, max_queue_size: Any = None,
        workers: Any = None, use_multiprocessing: Any = None,
    ) -> History:  # fmt: skip
        """Train on arrays, or on an iterable `x` of batches. The last three arguments are taken and ignored."""
        self._compiled_objective()
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = self._split_for_validation(validation_split, x, y, sample_weight)
        data = _Data(self, (x, y, sample_weight), batch_size, bool(shuffle), class_weight)
        if validation_data is not None:
            parts = tuple(validation_data) if isinstance(validation_data, list) else validation_data
            validation_data = _Data(self, unpacked(parts), validation_batch_size or batch_size)
        vars(self)["history"], self._stops = History(), False
        told = _Told(self, [*(callbacks or ()), self.history], epochs=epochs, steps=steps_per_epoch, verbose=verbose)
        told("on_train_begin", {})
        logs: dict[str, Any] = {}
        for epoch in range(initial_epoch, epochs):
            started = time.perf_counter()
            told("on_epoch_begin", epoch, {})
            if (found := self._through(data.epoch(steps_per_epoch), self._train_steps, told, "train")) is None:
                data.report_end(is_first=epoch == initial_epoch)
                break
            logs, often = found, validation_freq
            if validation_data and ((epoch + 1) % often == 0 if isinstance(often, int) else epoch + 1 in often):
                checked = self._evaluated(validation_data, validation_steps, told)
                logs |= {f"val_{name}": value for name, value in checked.items()}
            told("on_epoch_end", epoch, logs)
            if verbose:
                print(_line(f"Epoch {epoch + 1}/{epochs}", started, logs))
            if self._stops:
                break
        told("on_train_end", logs)
        return cast(History, self.history)

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, verbose: Any = "auto",
        sample_weight: Any = None, steps: int | None = None, callbacks: Iterable[Callback] | None = None,
        return_dict: bool = False, *, max_queue_size: Any = None, workers: Any = None, use_multiprocessing: Any = None,
    ) -> Any:  # fmt: skip
        """The loss over all the data, or a list of it and the metrics, as `metrics_names` has them."""
        self._compiled_objective()
        started, told = time.perf_counter(), _Told(self, list(callbacks or ()), epochs=1, steps=steps, verbose=verbose)
        logs = self._evaluated(_Data(self, (x, y, sample_weight), batch_size), steps, told)
        if verbose:
            print(_line("Evaluation", started, logs))
        return reported(logs, return_dict)

    def _evaluated(self, data: _Data, steps: int | None, told: _Told) -> dict[str, Any]:
        told("on_test_begin", {})
        if (logs := self._through(itertools.islice(data.once(), steps), self._test_steps, told, "test")) is None:
            raise misuse("the data to evaluate on has no batches. A generator can be gone through only once")
        told("on_test_end", logs)
        return logs

    def _through(self, batches: Iterable[Any], steps: Steps, told: _Told, role: str) -> dict[str, Any] | None:
        logs = None
        self.reset_metrics()
        for number, batch in enumerate(batches):
            told(f"on_{role}_batch_begin", number, {})
            logs = reported(steps(self, batch), as_dict=True)
            told(f"on_{role}_batch_end", number, logs)
            if self._stops and role == "train":
                break
        return logs

    def _split_for_validation(self, share: float, *given: Any) -> list[tuple[Any, Any, Any]]:
        """The last rows are for validation."""
        if is_in_batches(given[0]):
            raise misuse("validation_split needs arrays; with batches, give validation_data")
        count = count_of(data := self._as_data(*given))
        if not 0 < (kept := int(count * (1 - share))) < count:
            raise misuse(f"a validation_split of {share} leaves none of the {count} samples on one side")
        return [unpacked(next(batches_of(data, count, rows))) for rows in np.split(np.arange(count), [kept])]


class _Data:
    """What `fit` or `evaluate` was given, as batches."""

    def __init__(
        self, model: Trainer, given: tuple[Any, ...], size: int | None, shuffles: bool = False, class_weight: Any = None
    ) -> None:
        self._model, self._shuffles, self._class_weight = model, shuffles, class_weight
        self._size = 32 if (size := model._declared_batch_size() if size is None else size) is None else size
        self._are_batches = is_in_batches(given[0])
        if self._are_batches and any(item is not None for item in given[1:]):
            raise misuse("when x gives batches, the targets and the samples' weights must be in those batches")
        self._source = given[0] if self._are_batches else model._as_data(given[0], given[1], given[2], class_weight)
        self._rest: Iterator[Any] = iter(())

    def once(self) -> Iterator[Any]:
        source = self._source
        if not self._are_batches:
            if count := count_of(source):
                yield from batches_of(source, self._size, np.random.permutation(count) if self._shuffles else None)
            return
        is_shuffled = self._shuffles and is_indexed(source)
        for batch in (
            (source[int(n)] for n in np.random.permutation(len(source))) if is_shuffled else batches_of(source)
        ):
            yield self._model._as_data(
                *unpacked(tuple(batch) if isinstance(batch, list) else batch), self._class_weight
            )
        if hasattr(source, "on_epoch_end"):
            source.on_epoch_end()

    def epoch(self, steps: int | None) -> Iterator[Any]:
        """With `steps`, it goes on from where the last epoch ended, and starts again where the data ends."""
        if steps is None:
            yield from self.once()
        for _ in range(steps or 0):
            if (batch := next(self._rest, None)) is None:
                self._rest = self.once()
                if (batch := next(self._rest, None)) is None:
                    return
            yield batch

    def report_end(self, is_first: bool) -> None:
        if is_first:
            raise misuse("the data to train on has no batches")
        warnings.warn(
            "the data has run out, so training ends early; a generator must last for all epochs", stacklevel=3
        )


class _Told:
    """Calls a method of each callback."""

    def __init__(self, model: Any, callbacks: list[Callback], **params: Any) -> None:
        self._callbacks = callbacks
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise misuse(f"a callback must be a gk.keras.callbacks.Callback, got {callback!r}")
            callback.set_model(model)
            callback.set_params(params)

    def __call__(self, event: str, *args: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(*args)


def _line(title: str, started: float, logs: Mapping[str, Any]) -> str:
    figures = (f"{name}: {np.mean(value):.4g}" for name, value in logs.items())
    return " - ".join([title, f"{time.perf_counter() - started:.1f}s", *figures])
