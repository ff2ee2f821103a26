"""Losses, metrics and optimizers add to a trace, and outside one they are compiled and run."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from graphkiln._tracing.eager_tensor import eager_tensors
from graphkiln._tracing.function import Function
from graphkiln._tracing.scopes import state
from graphkiln.keras._core.masks import masks_of, with_masks
from graphkiln.keras._models.inputs import as_values

_DATA = ("y_true", "y_pred", "sample_weight", "values", "step")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator for a function or a method. Lists and numbers count as data under the names that Keras gives data."""
    signature = inspect.signature(function)

    def traced(owner: Any, data: Any, masks: Any, options: Any) -> Any:
        given = {name: with_masks(item, masks[name]) for name, item in data.items()}
        bound = inspect.BoundArguments(signature, OrderedDict(self=owner, **given, **options))
        return function(*bound.args, **bound.kwargs)

    traced.__name__ = function.__name__
    shared = Function(traced, reduce_retracing=True)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:
            return function(*args, **kwargs)
        options = dict(signature.bind(*args, **kwargs).arguments)
        data = {name: options.pop(name) for name in _DATA if name in options}
        masks = {name: masks_of(item) for name, item in data.items()}
        run = shared.__get__(options.pop("self")) if "self" in options else functools.partial(shared, None)
        return eager_tensors(run({name: as_values(item) for name, item in data.items()}, masks, options))

    return call


def own_arguments(thing: Any, base: Any) -> dict[str, Any]:
    """Those of a `Configured` that its class has added to `base`."""
    return {name: getattr(thing, name) for name in thing._defaults if name not in base._defaults}
