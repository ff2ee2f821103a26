"""`Model.predict`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from graphkiln._tracing.errors import misuse
from graphkiln.keras._core.compiled import Compiled
from graphkiln.keras._core.structures import flat, like
from graphkiln.keras._models.network import Network
from graphkiln.keras._training.batches import batches_of, is_in_batches, joined, specs_of


class Predictor(Network, listed=False):
    _predictors: dict[Any, Compiled] | None = None

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", steps: int | None = None, **_: Any
    ) -> Any:
        """The outputs as arrays, for inputs as arrays or as an iterable of batches. It prints nothing."""
        batches: Iterator[Any]
        if is_in_batches(x):
            batches = (self._as_inputs(item[0] if isinstance(item, tuple) else item) for item in batches_of(x))
        else:
            batches = batches_of(self._as_inputs(x), batch_size or self._declared_batch_size() or 32)
        results = list(map(self._predicted, itertools.islice(batches, steps)))
        if not results:
            raise misuse("predict got no batches")
        return like(results[0], map(joined, zip(*map(flat, results))))

    def predict_on_batch(self, x: Any) -> Any:
        return self._predicted(self._as_inputs(x))

    def _declared_batch_size(self) -> int | None:
        return self._graph and (self.inputs[0].shape or (None,))[0]  # type: ignore[return-value]

    def _predicted(self, inputs: Any) -> Any:
        """One compilation serves every size that the model's inputs leave open."""
        specs = self._graph and specs_of(flat(inputs), self.inputs)
        self._predictors = self._predictors or {}
        if specs not in self._predictors:
            signature: Any = specs and [like(inputs, specs)]
            self._predictors[specs] = Compiled(self, lambda x: self(x, training=False), signature)
        return self._predictors[specs](inputs)
