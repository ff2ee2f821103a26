"""Compiles a step of training or of evaluation, for batches of any size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from graphkiln._options import Options
from graphkiln._spec import TensorSpec
from graphkiln._tracing import nest
from graphkiln._tracing.composite_specs import RaggedTensorSpec, SparseTensorSpec, spec_of_value
from graphkiln._tracing.function import Function
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln.keras._core.compiled import Edits
from graphkiln.keras._core.scopes import calling


class Steps:
    """Runs `step(data)`. It is compiled once for each choice of frozen layers, so a program may switch between them."""

    def __init__(self, step: Callable[[Any, Any], Any]) -> None:
        self._step = step
        self._edits = -1
        self._choices: dict[Hashable, _Variants] = {}

    def __call__(self, model: Any, data: Any) -> dict[str, Any]:
        if self._edits != Edits.count:
            self._edits, layers = Edits.count, model._all_layers()
            choice = tuple((id(layer), layer.trainable, *(w.trainable for w in layer._own())) for layer in layers)
            self._current = self._choices.setdefault(choice, _Variants(layers[1:]))
        return self._current.run(self._step, model, data)


class _Variants:
    """The weights of frozen layers are constants, which are folded and packed, until something changes them."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers  # which keeps their ids from being used again
        frozen = (weight._key for layer in layers if not layer.trainable for weight in layer._own_weights)
        self._constants = {key: VARIABLES.read(key).value for key in frozen}
        self._specs: dict[Any, list[Any]] = {}
        self._functions: dict[Any, Function] = {}
        self._by_shapes: dict[Hashable, Function] = {}

    def run(self, step: Callable[[Any, Any], Any], model: Any, data: Any) -> dict[str, Any]:
        self._follow_constants()
        leaves, structure = nest.flatten(data, composites=False)
        is_scheduled = callable(rate := getattr(model.optimizer, "_learning_rate", None))
        kind = structure, rate if is_scheduled else None
        shapes = kind, *((x.shape, x.dtype) if type(x) is np.ndarray else spec_of_value(x) for x in leaves)
        if (function := self._by_shapes.get(shapes)) is None:
            specs = [_for_any_batch(spec_of_value(x)) for x in leaves]
            if size := model._declared_batch_size():
                specs = [
                    spec_of_value(x) if getattr(x, "shape", ())[:1] == (size,) else s for x, s in zip(leaves, specs)
                ]
            function = self._by_shapes[shapes] = self._function(step, model, kind, specs)
        return dict(function(*leaves))

    def _function(self, step: Callable[[Any, Any], Any], model: Any, kind: Any, specs: list[Any]) -> Function:
        """An extent stays fixed until a batch differs in it."""
        key: tuple[Any, ...] = kind, *((type(spec), spec.dtype, len(spec.shape)) for spec in specs)
        wider = [a.most_specific_compatible_type(b) for a, b in zip(specs, self._specs.get(key, specs))]
        if self._specs.get(key) != wider:

            def traced(*leaves: Any) -> Any:
                with calling.set(losses=[]):
                    return OrderedDict(step(model, nest.rebuild(kind[0], leaves)))

            traced.__name__ = step.__name__
            self._specs[key] = wider
            options = Options(freezes=frozenset(self._constants).__contains__)
            self._functions[key] = Function(traced, wider, options=options)
        return self._functions[key]

    def _follow_constants(self) -> None:
        read = VARIABLES.read
        for key in [key for key, value in self._constants.items() if read(key).value is not value]:
            if np.array_equal(value := read(key).value, self._constants.pop(key)):  # type: ignore[arg-type]
                self._constants[key] = value
            else:
                self._specs, self._by_shapes = {}, {}


def _for_any_batch(spec: Any) -> Any:
    if isinstance(spec, RaggedTensorSpec):
        shape = [*[None] * (spec.ragged_rank + 1), *(spec.shape or ())[spec.ragged_rank + 1 :]]
        return RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    kind = SparseTensorSpec if isinstance(spec, SparseTensorSpec) else TensorSpec
    return kind([None, *spec.shape[1:]], spec.dtype) if spec.shape else spec
