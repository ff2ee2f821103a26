"""Matches a model's weights with a file's, in either of Keras's two layouts."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphkiln._spec import UsageError
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln.frontend.keras.stored import StoredWeights, plain_path
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.weighted import distinct
from graphkiln.keras._models.paths import every_path, paths_in


def restore(model: Any, stored: StoredWeights, *, by_name: bool = False, skips: bool = False) -> None:
    with _undone_on_failure(model):
        if stored.layers is None:
            _restore_by_path(model, stored, skips)
        else:
            with reading.set(version=reading.version or (2,)):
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


# `.keras` and `.weights.h5` files: each layer's are under its path.


def _restore_by_path(model: Any, stored: StoredWeights, skips: bool) -> None:
    found: dict[Any, tuple[Any, Any]] = {}
    for path, layer in paths_in(model, stored):
        contents = stored.arrays.get(plain_path(f"{path}vars"), {}), stored.assets.get(plain_path(path), {})
        if any(contents):
            found.setdefault(layer, contents)
    for layer in model._all_layers():
        arrays, assets = found.get(layer) or _of_its_twin(layer, found)
        with _loading(layer, stored, skips):
            layer.load_own_variables(arrays)
            layer._load_assets(assets)


def _of_its_twin(layer: Any, found: Mapping[Any, tuple[Any, Any]]) -> tuple[Any, Any]:
    """Of a layer that nested models share, Keras writes a config in each, and the weights only once."""
    twins = [x for x in found if x.name == layer.name and type(x) is type(layer)] if layer._own() else []
    return found[twins[0]] if len(twins) == 1 else ({}, {})


def collected(model: Any) -> tuple[dict[str, dict[str, Array]], dict[str, bytes]]:
    """The arrays of each group, and the assets by path."""
    groups: dict[str, dict[str, Array]] = {}
    assets: dict[str, bytes] = {}
    for path, layer in every_path(model):
        layer.save_own_variables(groups.setdefault(f"{path}vars", {}))
        assets |= {path + name: content for name, content in layer._assets().items()}
    return groups, assets


# Other HDF5 files: a list for each of the model's own layers, with all the trainable weights under it first.


def _restore_by_layer(model: Any, stored: StoredWeights, by_name: bool, skips: bool) -> None:
    lists = {name: arrays for name, arrays in (stored.layers or {}).items() if arrays}
    layers = [layer for layer in model.layers if layer.weights or layer.name in lists]
    if by_name or [layer.name for layer in layers] == list(lists):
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
