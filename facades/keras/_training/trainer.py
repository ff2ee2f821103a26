"""`Model.compile`, and what happens to one batch."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from graphkiln import ops
from graphkiln._tracing.composite_specs import spec_of_value
from graphkiln._tracing.errors import misuse
from graphkiln.keras import optimizers
from graphkiln.keras._core.compiled import Edits
from graphkiln.keras._core.lookup import Absent
from graphkiln.keras._core.structures import each, flat
from graphkiln.keras._models.inputs import as_values
from graphkiln.keras._training.batches import count_of, unpacked, weights_of_classes
from graphkiln.keras._training.lookups import gradients_of
from graphkiln.keras._training.metric import Metric
from graphkiln.keras._training.objective import Objective, rows_of
from graphkiln.keras._training.predictor import Predictor
from graphkiln.keras._training.steps import Steps


class _Held:
    """The metrics in the attributes of layers, as of an edit."""

    def __init__(self, layers: Iterable[Any], edits: int) -> None:
        lists = (x if isinstance(x, list | tuple) else [x] for layer in layers for x in vars(layer).values())
        self.metrics, self.edits = [item for items in lists for item in items if isinstance(item, Metric)], edits


class Trainer(Predictor, listed=False):
    """A subclass may override `compute_loss`, `train_step`, `test_step` and `metrics`. They are traced."""

    optimizer = loss = cast(Any, None)
    _objective: Objective | None = None
    _held = _Held([], -1)
    _why_not_compiled: str | None = None
    """What was wrong with the settings in its file."""

    def compile(
        self, optimizer: Any = "rmsprop", loss: Any = None, loss_weights: Any = None, metrics: Any = None,
        weighted_metrics: Any = None, run_eagerly: Any = False, steps_per_execution: Any = 1, jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:  # fmt: skip
        """Say how to train. Each step is one compiled call, whatever `run_eagerly` and the two after it say."""
        if isinstance(loss_weights, list) and any(isinstance(x, str | Metric) or callable(x) for x in loss_weights):
            metrics, loss_weights = loss_weights, metrics  # Keras 2 takes them in the other order
        objective, chosen = Objective(loss, loss_weights, metrics, weighted_metrics), optimizers.get(optimizer)
        if not isinstance(chosen, optimizers.Optimizer | Absent | None):
            raise misuse(f"optimizer must be one of gk.keras.optimizers, or the name of one, got {optimizer!r}")
        is_plain = isinstance(chosen, optimizers.Optimizer) and not isinstance(chosen, optimizers.LossScaleOptimizer)
        if auto_scale_loss and is_plain and any(x.dtype_policy.name == "mixed_float16" for x in self._all_layers()):
            chosen = optimizers.LossScaleOptimizer(chosen)
        vars(self).update(optimizer=chosen, loss=loss)  # which is no edit to what the model computes
        self._objective, self._held = objective, Trainer._held
        self._train_steps, self._test_steps = Steps(type(self).train_step), Steps(type(self).test_step)

    @property
    def compiled(self) -> bool:
        return self._objective is not None

    def _compiled_objective(self) -> Objective:
        if self._objective is None:
            why = self._why_not_compiled
            reason = f". The settings in its file are of no use: {why}" if why else ""
            raise misuse(f"the model '{self.name}' must be compiled first: call `compile(optimizer, loss)`{reason}")
        return self._objective

    def _usable_optimizer(self) -> optimizers.Optimizer:
        if self.optimizer is None:
            raise misuse(f"the model '{self.name}' was compiled without an optimizer, so it cannot be trained")
        usable: optimizers.Optimizer = self.optimizer() if isinstance(self.optimizer, Absent) else self.optimizer
        return usable

    # Metrics.

    def _named_metrics(self) -> dict[str, Metric]:
        """The loss, those of `compile`, each output's loss, and those that layers hold."""
        if self._held.edits != Edits.count:  # it is asked for at each step
            self._held = _Held(self._all_layers(), Edits.count)
        found = {metric.name: metric for metric in self._held.metrics}
        if (objective := self._objective) is None:
            return found
        own = {name: metric for name, metric, *_ in objective.tracked}
        return {"loss": objective.mean, **own, **{x.name: x for x in objective.loss_means.values()}, **found}

    @property
    def metrics(self) -> list[Metric]:
        return list(self._named_metrics().values())

    @property
    def metrics_names(self) -> list[str]:
        """Those of the values that `evaluate` gives. All but the loss appear with the first batch."""
        return list(self._named_metrics())

    def reset_metrics(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name, metric in self._named_metrics().items():
            results |= result if isinstance(result := metric.result(), dict) else {name: result}
        return results

    # In a trace.

    def _names_for(self, outputs: Any) -> list[str]:
        if isinstance(outputs, dict) and len(outputs) == len(flat(outputs)):
            return sorted(outputs)
        return self.output_names if self._graph else [f"output_{n + 1}" for n, _ in enumerate(flat(outputs))]

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """The compiled losses, with those of `add_loss` and of the regularizers."""
        terms = [*self._compiled_objective().loss(self._names_for(y_pred), y, y_pred, sample_weight), *self.losses]
        if not terms:
            raise misuse(f"the model '{self.name}' has no loss: give `compile` one, or call `add_loss` in a layer")
        dtype = "float64" if any(term.dtype == np.float64 for term in terms) else "float32"
        return ops.add_n([ops.reduce_sum(ops.cast(term, dtype)) for term in terms])

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        self._compiled_objective().update_metrics(self._names_for(y_pred), y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _outputs_and_loss(self, x: Any, y: Any, sample_weight: Any, training: bool) -> tuple[Any, Any]:
        y_pred = self(x, training=training)
        loss = self.compute_loss(x, y, y_pred, sample_weight)
        self._compiled_objective().mean.update_state(loss, rows_of(x))
        return y_pred, loss

    def _weight_gradients(self, loss: Any) -> list[Any]:
        keeps_rows = not self._is_keras2 and not self.optimizer._is_legacy
        return gradients_of(self.optimizer.scale_loss(loss), self.trainable_weights, keeps_rows)

    def train_step(self, data: Any) -> dict[str, Any]:
        optimizer, (x, y, sample_weight) = self._usable_optimizer(), unpacked(data)
        y_pred, loss = self._outputs_and_loss(x, y, sample_weight, True)
        if weights := self.trainable_weights:
            optimizer.apply(self._weight_gradients(loss), weights)
        else:
            warnings.warn(f"the model '{self.name}' has no trainable weights", stacklevel=2)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = unpacked(data)
        return self.compute_metrics(x, y, self._outputs_and_loss(x, y, sample_weight, False)[0], sample_weight)

    # One batch.

    def _as_data(self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None) -> Any:
        """Arrays in the form that a step takes: `x`, `(x, y)` or `(x, y, sample_weight)`."""
        x, y, sample_weight = (
            self._as_inputs(x),
            *(item if item is None else as_values(item) for item in (y, sample_weight)),
        )
        if class_weight is not None:
            if sample_weight is not None or len(flat(y)) != 1:
                raise misuse("class_weight is for a model with one target, and cannot be given with sample_weight")
            sample_weight = weights_of_classes(flat(y)[0], class_weight)
        if not self.built and type(self).train_step is Trainer.train_step:
            self.compute_output_signature(each(x, spec_of_value))
        if sample_weight is not None:
            return x, y, sample_weight
        return (x, y) if y is not None else (x,) if isinstance(x, tuple) else x

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False,
        *, reset_metrics: bool = True,
    ) -> Any:  # fmt: skip
        """One step. It gives the loss, or a list of it and the metrics, from before the weights changed."""
        self._compiled_objective()
        return self._on_batch(
            self._train_steps, self._as_data(x, y, sample_weight, class_weight), reset_metrics, return_dict
        )

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False, *, reset_metrics: bool = True
    ) -> Any:
        self._compiled_objective()
        return self._on_batch(self._test_steps, self._as_data(x, y, sample_weight), reset_metrics, return_dict)

    def _on_batch(self, steps: Steps, data: Any, resets: bool, as_dict: bool) -> Any:
        count_of(data)
        if resets:
            self.reset_metrics()
        return reported(steps(self, data), as_dict)


def reported(logs: Mapping[str, Any], as_dict: bool) -> Any:
    plain = {name: value if np.ndim(value) else float(value) for name, value in logs.items()}
    return plain if as_dict else next(iter(plain.values())) if len(plain) == 1 else list(plain.values())
