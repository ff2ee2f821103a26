"""Keeps in a file how a model is trained, and takes it up again."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln.frontend.keras.stored import StoredWeights
from graphkiln.ir.errors import OpError
from graphkiln.keras._core.configured import as_config, from_plain
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._training.fitter import Fitter
from graphkiln.keras._training.trainer import Trainer
from graphkiln.keras.optimizers import LossScaleOptimizer, Optimizer


class Resumable(Fitter, listed=False):
    def _save_training(self, entry: dict[str, Any], groups: dict[str, Any]) -> None:
        """Add what `compile` was given to a file's config, and the optimizer's state to its groups of arrays."""
        if self._objective is None:
            return
        names, optimizer = self._names_for(self._as_graph().outputs), self.optimizer
        entry["compile_config"] = {"optimizer": as_config(optimizer), **self._objective.get_config(names)}
        homes = {"optimizer/vars": optimizer}
        if isinstance(optimizer, LossScaleOptimizer):
            homes["optimizer/inner_optimizer/vars"] = optimizer.inner_optimizer
        if isinstance(optimizer, Optimizer):
            optimizer.build(weights := self.trainable_weights)
            for path, owner in homes.items():
                groups[path] = {str(n): variable._stored() for n, variable in enumerate(owner._state_for(weights))}

    def _load_training(self, config: Mapping[str, Any] | None, stored: StoredWeights) -> None:
        """Compile as a file's `compile_config` or `training_config` says, and take up its optimizer's state.

        Nothing that is wrong with those keeps the model from predicting.
        """
        if not config or type(self).compile is not Trainer.compile:
            return
        try:
            self._compile_as(from_plain(config))
            self._resume(stored)
        except (OpError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            self._objective, self._why_not_compiled = None, str(getattr(error, "reason", error))

    def _compile_as(self, config: Mapping[str, Any]) -> None:
        given: dict[str, Any] = {
            role: config.get(role) for role in ("loss", "loss_weights", "metrics", "weighted_metrics")
        }
        names = self._names_for(self._as_graph().outputs)
        for role in ("metrics", "weighted_metrics") if reading.is_keras2 else ():
            given[role] = _metrics_of_keras_2(given[role], names)
        self.compile(config.get("optimizer", config.get("optimizer_config")), **given)

    def _resume(self, stored: StoredWeights) -> None:
        group = stored.arrays.get("optimizer/vars", {})
        arrays = [array for _, array in stored.optimizer] or [group[str(n)] for n in range(len(group))]
        weights = self.trainable_weights if any(array.ndim for array in arrays) else []  # else it never took a step
        orders = [weights]
        if reading.version == (2, 0):  # whose first releases sorted them
            orders.append(sorted(weights, key=lambda weight: f"{weight.name}:"))
        if isinstance(self.optimizer, Optimizer) and not any(self.optimizer._restore(x, arrays) for x in orders):
            warnings.warn(
                f"{stored.label}: the optimizer's state does not fit the weights, so it starts anew", stacklevel=2
            )


def _metrics_of_keras_2(given: Any, names: Sequence[str]) -> Any:
    """There a flat list is always for every output, and an HDF5 file's metrics begin with their output's name."""
    if not isinstance(given, list) or len(names) == 1:
        return given
    lists = given if any(isinstance(item, list) for item in given) else [given] * len(names)
    for name, entries in zip(names, lists):
        for config in (entry["config"] for entry in entries or () if isinstance(entry, dict)):
            if isinstance(config, dict) and "name" in config:
                config["name"] = config["name"].removeprefix(f"{name}_")
    return lists
