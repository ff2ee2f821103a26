"""Sparse tensors that wait under a number, while the number goes through a queue, as `tf.train.batch` has it."""

from __future__ import annotations

import itertools
import threading

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.dispatch import prepares
from graphkiln.runtime.host.variants import pack_sparse, unpack_sparse
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.resources import Resources


class _SparseMap:
    def __init__(self) -> None:
        self._held: dict[int, Array] = {}
        self._numbers = itertools.count()
        self._lock = freed_in_child(threading.Lock())

    def add(self, packed: Array) -> Array:
        with self._lock:
            added = {next(self._numbers): parts for parts in packed.reshape(-1, 3)}
            self._held |= added
        return np.array(list(added), np.int64).reshape(packed.shape[:-1])

    def take(self, numbers: list[int]) -> Array:
        with self._lock:
            try:
                return np.array([self._held.pop(number) for number in numbers], object).reshape(-1, 3)
            except KeyError as error:
                raise InvalidArgumentError(f"Unable to find SparseTensor: {error} in the map") from None

    def close(self) -> None:
        """Nothing waits on it."""


@prepares("sparse_maps.add")
def add(resources: Resources, *, name: tuple[str, str], by_rows: bool) -> Handler:
    def handler(*parts: Array) -> list[Array]:
        (packed,) = pack_sparse(*parts, as_text=False, by_rows=by_rows)
        return [resources.shared(("sparse map", *name), _SparseMap).add(packed)]

    return handler


@prepares("sparse_maps.take")
def take(resources: Resources, *, name: tuple[str, str], dtype: DType) -> Handler:
    return lambda numbers: unpack_sparse(
        resources.shared(("sparse map", *name), _SparseMap).take(numbers.tolist()), dtype=dtype
    )
