"""A layer's inputs and outputs may be nested in lists and dicts. A sparse or ragged tensor is one leaf."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphkiln._tracing import nest
from graphkiln._tracing.composite_specs import spec_of_value


def flat(item: Any) -> list[Any]:
    """A dict's values come in the order of their keys, as in Keras. None is left out."""
    return nest.flatten(item, composites=False)[0]


def like(item: Any, leaves: Any) -> Any:
    return nest.rebuild(nest.flatten(item, composites=False)[1], leaves)


def each(item: Any, function: Callable[[Any], Any]) -> Any:
    leaves, structure = nest.flatten(item, composites=False)
    return nest.rebuild(structure, map(function, leaves))


def is_composite(x: Any) -> bool:
    return type(x) in nest.COMPOSITES


def shapes_of(item: Any) -> Any:
    return each(item, lambda x: getattr(spec_of_value(x) if is_composite(x) else x, "shape", ()))


def only(items: Any) -> Any:
    """A list of one stands for its item."""
    return items[0] if isinstance(items, list | tuple) and len(items) == 1 else items
