"""TensorFlow's variables. The arithmetic of an update is compiled; this only holds values and swaps them."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.attributes import Array
from graphkiln.runtime.locks import freed_in_child


class Snapshot(NamedTuple):
    """A variable's value, which is None before it is initialised, and the number of writes that led to it."""

    value: Array | None
    version: int


_UNINITIALISED = Snapshot(None, 0)


class VariableStore:
    """Values are replaced, never changed in place, so a reader needs no lock and never sees half a write."""

    def __init__(self) -> None:
        self._snapshots: dict[VariableKey, Snapshot] = {}
        self._lock = freed_in_child(threading.Lock())
        self.writes = 0
        """Counts the writes to all variables, so that one comparison shows that none has changed."""
        self.reshaped: frozenset[VariableKey] = frozenset()
        """The variables that have been given a shape other than the one that their graph declares."""
        self.captured: set[VariableKey] = set()
        """The variables that a dataset's function may use at any time, whichever function made the dataset."""

    def read(self, key: VariableKey) -> Snapshot:
        return self._snapshots.get(key, _UNINITIALISED)

    def write(self, values: Mapping[VariableKey, Array | None], *, if_versions: Sequence[int] = ()) -> bool:
        """Store `values`, which the caller gives up, unless one has been written since it had its `if_versions`."""
        with self._lock:
            if any(self.read(key).version != version for key, version in zip(values, if_versions)):
                return False
            # All at once, so that a child that is forked meanwhile has all of the write or none.
            self._snapshots |= {key: Snapshot(value, self.read(key).version + 1) for key, value in values.items()}
            self.writes += 1
        return True

    def values(self) -> dict[VariableKey, Array]:
        """Of all variables that have one, at one moment."""
        with self._lock:
            return {key: held.value for key, held in list(self._snapshots.items()) if held.value is not None}

    def mark_reshaped(self, key: VariableKey) -> None:
        with self._lock:
            self.reshaped |= {key}

    @property
    def is_empty(self) -> bool:
        return not self._snapshots

    def forget(self, key: VariableKey) -> None:
        """Free one value. It takes no lock, since the garbage collector may call it while this thread holds that."""
        self._snapshots.pop(key, None)

    def keep_only(self, keys: Collection[VariableKey]) -> None:
        """Free the values that nothing will read again."""
        with self._lock:
            self._snapshots = {key: snapshot for key, snapshot in self._snapshots.items() if key in keys}
