"""The nested fetches and feed keys of `Session.run`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from graphkiln._calls.tensorflow import indexed_slices_of
from graphkiln._composites import parts_of
from graphkiln.ir.errors import InvalidArgumentError


def name_of(element: Any) -> str:
    """`node:port` for a tensor and `node` for an operation, as TensorFlow spells them."""
    if isinstance(element, str):
        return element
    if isinstance(element, bytes):
        return element.decode()
    if hasattr(element, "_as_graph_element"):  # a tf.Variable, whose own name is that of its handle
        element = element._as_graph_element()
    name = getattr(element, "name", None)
    if not isinstance(name, str):
        raise InvalidArgumentError(f"expected the name of a tensor or a node, or an object with one, got {element!r}")
    return name


def map_nested(change: Callable[[Any], Any], nest: Any, assemble: Callable[[Any], Any] = dict) -> Any:
    """`nest`, in the same containers, with `change` applied to each leaf in a repeatable order.

    The changed parts of a sparse or ragged tensor go to `assemble`, by name.
    """
    if isinstance(nest, str):
        return change(nest)
    if isinstance(nest, list | tuple):
        items = [map_nested(change, item, assemble) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if isinstance(nest, Mapping):
        changed = copy.copy(nest) if isinstance(nest, dict) else {}
        changed.update({key: map_nested(change, item, assemble) for key, item in nest.items()})
        return changed
    if slices := indexed_slices_of(nest):
        return slices._make(None if part is None else change(part) for part in slices)
    if parts := parts_of(nest):
        return assemble({name: change(part) for name, part in parts.items()})
    return change(nest)


def flat_feeds(feed_dict: Mapping[Any, Any] | None) -> dict[str, Any]:
    """The values by name. A tuple of keys takes a sequence of values."""
    if not isinstance(feed_dict, Mapping | None):
        raise InvalidArgumentError(f"feed_dict must map tensors to values, got {type(feed_dict).__name__}")
    flat: dict[str, Any] = {}
    pending = list((feed_dict or {}).items())
    for key, value in pending:
        if isinstance(key, tuple):
            if not hasattr(value, "__len__") or len(value) != len(key):
                raise InvalidArgumentError(f"the feed for a tuple of {len(key)} tensors must have as many values")
            pending += zip(key, value)
        elif not isinstance(key, str) and (slices := indexed_slices_of(key)):
            used = tuple(part for part in slices if part is not None)
            pending.append((used, value[: len(used)] if isinstance(value, tuple | list) else value))
        elif not isinstance(key, str) and (parts := parts_of(key)):
            pending.append((tuple(parts.values()), tuple(given.values()) if (given := parts_of(value)) else value))
        elif (name := name_of(key)) in flat:
            raise InvalidArgumentError(f"the tensor {name} is fed more than once")
        else:
            flat[name] = value
    return flat
