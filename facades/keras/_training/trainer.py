"""The part of a model that goes through data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphkiln.frontend.keras.stored import StoredWeights
from graphkiln.keras._training.predictor import Predictor


class Trainer(Predictor, listed=False):
    def _save_training(self, entry: dict[str, Any], groups: dict[str, Any]) -> None:
        """Add what `compile` was given to a file's config, and the optimizer's state to its groups of arrays."""

    def _load_training(self, config: Mapping[str, Any] | None, stored: StoredWeights) -> None:
        """Compile as a file's `compile_config` or `training_config` says, and take up its optimizer's state."""
