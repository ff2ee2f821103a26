"""Where a layer's weights lie in a `.keras` or `.weights.h5` file.

A path is made of attributes' names and, inside containers, of classes' names, as in `layers/dense_1/`. A layer may have
several, and Keras takes the first that it finds.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphkiln.frontend.keras.stored import StoredWeights, plain_path
from graphkiln.keras._core.configured import snake_case
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.weighted import Weighted
from graphkiln.keras._models.network import Network

_OF_TRAINING = ("optimizer", "metrics", "compiled_")


def paths_in(model: Any, stored: StoredWeights) -> Iterable[tuple[str, Any]]:
    """A file of weights does not say who wrote it. It is Keras 2's if that would have written just its groups."""
    with reading.set(version=(2,)):  # for the order of a model's `layers`
        paths = list(_paths_of_keras_2(model, "", set()))
    groups = [group.split("/") for group, arrays in stored.arrays.items() if arrays]
    of_layers = {"/".join(names) for names in groups if not any(name.startswith(_OF_TRAINING) for name in names)}
    if of_layers == {plain_path(f"{path}vars") for path, layer in paths if layer._own()}:
        return paths
    groups += (group.split("/") for group in stored.assets)
    folders = {"/".join(names[:n]) for names in groups for n in range(len(names) + 1)}
    return every_path(model, lambda path: plain_path(path) in folders)


def every_path(
    item: Any, goes_into: Callable[[str], bool] = lambda path: True, path: str = "", around: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The versions of Keras 3 search in different orders, so all are written, and any is read."""
    if not goes_into(path) or any(item is outer for outer in around):
        return
    if isinstance(item, Weighted):
        yield path, item
    for step, inner in _attributes(item).items() if isinstance(item, Weighted) else _by_class(_values(item)):
        yield from every_path(inner, goes_into, f"{path}{step}/", (*around, item))


def _paths_of_keras_2(item: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """It goes through attributes from Z to A, and does not count what it has seen."""
    if isinstance(item, Weighted):
        seen.add(id(item))
        yield path, item
        steps: Iterable[tuple[str, Any]] = sorted(_attributes(item).items(), reverse=True)
    else:
        steps = _by_class(x for x in _values(item) if isinstance(x, Weighted) and id(x) not in seen)
    for step, inner in steps:
        if not isinstance(inner, Weighted) or id(inner) not in seen:
            yield from _paths_of_keras_2(inner, f"{path}{step}/", seen)


def _attributes(layer: Weighted) -> dict[str, Any]:
    found = {**layer._children(), **({"layers": layer.layers} if isinstance(layer, Network) else {})}
    return {name: item for name, item in found.items() if isinstance(item, Weighted | list | tuple | dict)}


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _by_class(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    counts: collections.Counter[str] = collections.Counter()
    for item in items:
        if isinstance(item, Weighted | list | tuple | dict):
            name = snake_case(item._stored_name()) if isinstance(item, Weighted) else "container"
            yield f"{name}_{counts[name]}" if counts[name] else name, item
            counts[name] += 1
