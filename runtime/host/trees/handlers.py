"""The host calls named `trees.*`. A handle holds a slot, which is empty until an op creates what it stands for."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.host.trees.ensemble import Ensemble
from graphkiln.runtime.host.trees.growing import center_bias, grow
from graphkiln.runtime.host.trees.quantiles import Streams, summary_of
from graphkiln.runtime.host.trees.yggdrasil import DecisionForest
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import held_by, scalar_of
from graphkiln.runtime.state.resources import Resources


class _Slot:
    def __init__(self, label: str) -> None:
        self.label, self.lock = label, freed_in_child(threading.Lock())
        self.content: Any = None

    def close(self) -> None:
        """Nothing waits for it."""


def _slot_in(handle: Array) -> _Slot:
    return held_by(handle, _Slot, "the handle of trees or quantiles")


def _use(kind: Any, method: Callable[..., Any], handle: Array, *operands: Array, **attrs: Any) -> Sequence[Array]:
    with (slot := _slot_in(handle)).lock:
        if slot.content is None:
            raise NotFoundError(f"{slot.label} does not exist; run its initializer first")
        if not isinstance(slot.content, kind):
            raise InvalidArgumentError(f"this op cannot use {slot.label}")
        return method(slot.content, *operands, **attrs) or []


def _create(kind: Callable[..., object], handle: Array, *operands: Array, **attrs: Any) -> list[Array]:
    """What exists already stays."""
    with (slot := _slot_in(handle)).lock:
        slot.content = slot.content or kind(*operands, **attrs)
    return []


_METHODS: dict[type, Sequence[Callable[..., Any]]] = {
    Ensemble: (Ensemble.deserialize, Ensemble.serialize, Ensemble.states, Ensemble.resume, center_bias, grow),
    Streams: (Streams.set_boundaries, Streams.add_summaries, Streams.flush_summaries, Streams.flush),
}
for _kind, _methods in _METHODS.items():
    handles(f"trees.create_{_kind.__name__.lower()}")(functools.partial(_create, _kind))
    for _method in _methods:
        handles(f"trees.{_method.__name__}")(functools.partial(_use, _kind, _method))


@prepares("trees.open")
def _open(resources: Resources, *, name: tuple[str, ...]) -> Handler:
    return lambda: [scalar_of(resources.shared(name, lambda: _Slot(f"the {name[1]} '{name[-1]}'")))]


@handles("trees.exists")
def exists(handle: Array) -> list[Array]:
    return [np.array(_slot_in(handle).content is not None)]


@handles("trees.read")
def read(handle: Array, *, count: int) -> Sequence[Array]:
    if len(arrays := _use(Ensemble | Streams | DecisionForest, lambda content: content.arrays(), handle)) != count:
        raise InvalidArgumentError(f"expected a resource of {count} arrays, but it has {len(arrays)}")
    return arrays


@prepares("trees.load_forest", as_bytes=["prefix"])
def _load_forest(resources: Resources, *, prefix: bytes) -> Handler:
    def load(handle: Array, path: Array) -> list[Array]:
        start = os.path.join(path.item(), prefix)
        _slot_in(handle).content = DecisionForest(lambda name: resources.files.read(start + name.encode()))
        return []

    return load


@handles("trees.summarize")
def summarize(epsilon: Array, weights: Array, *features: Array) -> list[Array]:
    if any(weights.size not in (1, x.size) for x in features):
        raise InvalidArgumentError("Weights should be a single value or same size as features.")
    return [summary_of(x.ravel(), np.broadcast_to(weights.ravel(), x.size), float(epsilon)) for x in features]
