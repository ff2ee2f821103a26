"""Matches a model's weights with a file's, in either of Keras's two layouts."""

from __future__ import annotations

import collections
import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from graphkiln._spec import UsageError
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln.frontend.keras.stored import StoredWeights, plain_path
from graphkiln.ir.attributes import Array
from graphkiln.keras._configured import snake_case
from graphkiln.keras._weighted import Weighted, distinct


def restore(model: Any, stored: StoredWeights, *, by_name: bool = False, skips: bool = False) -> None:
    with _undone_on_failure(model):
        if stored.layers is None:
            _restore_by_path(model, stored, skips)
        else:
            _restore_by_layer(model, stored, by_name, skips)


@contextlib.contextmanager
def _undone_on_failure(layer: Any) -> Iterator[None]:
    before = {weight._key: VARIABLES.read(weight._key).value for weight in layer.weights}
    try:
        yield
    except BaseException:
        VARIABLES.write(before)
        raise


@contextlib.contextmanager
def _loading(layer: Any, stored: StoredWeights, skips: bool) -> Iterator[None]:
    try:
        with _undone_on_failure(layer) if skips else contextlib.nullcontext():
            yield
    except UsageError as error:
        message = f"{stored.label}: the weights do not fit the layer '{layer.name}': {error.reason}"
        if not skips:
            raise UsageError(message) from None
        warnings.warn(message, stacklevel=6)


# `.keras` and `.weights.h5` files: a layer's path is made of attributes' names and, inside lists, of classes' names.


def _paths(item: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """A layer that is met again is given again, without those inside it."""
    if isinstance(item, Weighted):
        yield path, item
        if id(item) not in seen:
            seen.add(id(item))
            children = item._children()
            for name in sorted(children, key=lambda name: (name != "layers", name.startswith("_"), name)):
                yield from _paths(children[name], f"{path}{name}/", seen)
    elif isinstance(item, list | tuple | dict):
        counts: collections.Counter[str] = collections.Counter()
        for inner in item.values() if isinstance(item, dict) else item:
            if isinstance(inner, Weighted | list | tuple | dict):
                name = snake_case(inner._stored_name()) if isinstance(inner, Weighted) else "container"
                yield from _paths(inner, f"{path}{name}{f'_{counts[name]}' * bool(counts[name])}/", seen)
                counts[name] += 1


def _places(model: Any) -> dict[Any, list[str]]:
    places = collections.defaultdict(list)
    for path, layer in _paths(model, "", set()):
        places[layer].append(path)
    return places


def _restore_by_path(model: Any, stored: StoredWeights, skips: bool) -> None:
    for layer, paths in _places(model).items():
        with _loading(layer, stored, skips):
            for files, folder, load in (
                (stored.arrays, "vars", layer.load_own_variables),
                (stored.assets, "", layer._load_assets),
            ):
                found = (files.get(plain_path(path + folder)) for path in paths)
                load(next(filter(None, found), {}))


def collected(model: Any) -> tuple[dict[str, dict[str, Array]], dict[str, bytes]]:
    """The arrays of each group, and the assets by path."""
    groups: dict[str, dict[str, Array]] = {}
    assets: dict[str, bytes] = {}
    for layer, (path, *_) in _places(model).items():
        layer.save_own_variables(groups.setdefault(f"{path}vars", {}))
        assets |= {path + name: content for name, content in layer._assets().items()}
    return groups, assets


# Other HDF5 files: a list for each of the model's own layers, with all the trainable weights under it first.


def _restore_by_layer(model: Any, stored: StoredWeights, by_name: bool, skips: bool) -> None:
    lists = {name: arrays for name, arrays in (stored.layers or {}).items() if arrays}
    layers = [layer for layer in model.layers if layer.weights or layer.name in lists]
    if by_name or (len(layers) == len(lists) and {layer.name for layer in layers} == lists.keys()):
        pairs = [(layer, lists[layer.name]) for layer in layers if layer.name in lists]
    elif len(layers := [layer for layer in layers if layer.weights]) == len(lists):
        pairs = list(zip(layers, lists.values()))
    else:
        raise UsageError(
            f"{stored.label} has weights for {len(lists)} layers, but the model has {len(layers)} with some"
        )
    for layer, named in pairs:
        with _loading(layer, stored, skips):
            _restore_list(layer, layer._all_layers(), named, stored.backend)
    if stored.own and not by_name:
        with _loading(model, stored, skips):
            _restore_list(model, [model], stored.own, stored.backend)


def _restore_list(top: Any, layers: Sequence[Any], named: Sequence[tuple[str, Array]], backend: str) -> None:
    own = {layer: [*layer._own(), *(object() for _ in range(layer._more_in_hdf5))] for layer in layers}
    owned = {id(weight): weight for weights in own.values() for weight in weights}
    weights = distinct([*(w for w in top.trainable_weights if id(w) in owned), *owned.values()])
    if len(layers) == 1:
        arrays = top._from_hdf5([array for _, array in named], backend)
        top.load_own_variables({str(position): array for position, array in enumerate(arrays)})
        return
    if len(weights) != len(named):
        raise misuse(f"it has {len(weights)} weights, but the file has {len(named)} for it")
    values = _by_name(weights, named) or dict(zip(map(id, weights), (array for _, array in named)))
    for layer in layers:
        arrays = layer._from_hdf5([values[id(weight)] for weight in own[layer]], backend)
        layer.load_own_variables({str(position): array for position, array in enumerate(arrays)})


def _by_name(weights: Sequence[Any], named: Sequence[tuple[str, Array]]) -> dict[int, Array] | None:
    """If each has a name of its own. The order depends on what was frozen, which old versions did not always save."""
    arrays = {"/".join(re.sub(r":\d+$", "", name).split("/")[-2:]): array for name, array in named}
    paths = ["/".join(weight.path.split("/")[-2:]) for weight in weights if hasattr(weight, "path")]
    is_match = len(arrays) == len(paths) == len(named) and arrays.keys() == set(paths)
    return {id(weight): arrays[path] for weight, path in zip(weights, paths)} if is_match else None
