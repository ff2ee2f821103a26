"""TensorMaps: from tensors to tensors. No handler changes the map that it is given."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.state.elements import held_by, scalar_of, stacked


class TensorMap(dict[Hashable, tuple[Array, Array]]):
    """Each key and value, under the key's contents."""


def _map_in(scalar: Array) -> TensorMap:
    return held_by(scalar, TensorMap, "a TensorMap")


def _contents(key: Array) -> Hashable:
    return key.dtype, key.shape, tuple(key.flat) if key.dtype == object else key.tobytes()


def _present(items: TensorMap, key: Array, verb: str) -> Hashable:
    if _contents(key) not in items:
        raise InvalidArgumentError(f'Trying to {verb} non-existent key. Could not find key "{key}".')
    return _contents(key)


@handles("tensor_maps.empty")
def empty() -> list[Array]:
    return [scalar_of(TensorMap())]


@handles("tensor_maps.insert")
def insert(items: Array, key: Array, value: Array) -> list[Array]:
    return [scalar_of(TensorMap(_map_in(items) | {_contents(key): (key, value)}))]


@handles("tensor_maps.erase")
def erase(items: Array, key: Array) -> list[Array]:
    rest = TensorMap(_map_in(items))
    del rest[_present(rest, key, "erase")]
    return [scalar_of(rest)]


@handles("tensor_maps.has_key")
def has_key(items: Array, key: Array) -> list[Array]:
    return [np.array(_contents(key) in _map_in(items))]


@handles("tensor_maps.size")
def size(items: Array) -> list[Array]:
    return [np.array(len(_map_in(items)), np.int32)]


@handles("tensor_maps.lookup")
def lookup(items: Array, key: Array) -> list[Array]:
    held = _map_in(items)
    return [held[_present(held, key, "lookup")][1].copy()]


@handles("tensor_maps.keys")
def keys(items: Array) -> list[Array]:
    if not (held := _map_in(items)):
        raise InvalidArgumentError("TensorMapStackKeys cannot be called on empty map.")
    return [stacked([key for key, _ in held.values()], 0)]


def summed(maps: list[TensorMap]) -> TensorMap:
    """As gradients add up: a key that a map lacks counts as zeros."""
    total = TensorMap()
    for contents, (key, value) in (entry for items in maps for entry in items.items()):
        total[contents] = key, np.asarray(total[contents][1] + value) if contents in total else value
    return total
