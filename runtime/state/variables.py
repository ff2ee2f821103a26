"""TensorFlow's variables. The arithmetic of an update is compiled; this only holds values, and lends them out."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.attributes import Array
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.native.memory import address_of


class Snapshot(NamedTuple):
    """A variable's value, which is None before it is initialised, and the number of writes that led to it."""

    value: Array | None
    version: int


class OnDevice:
    """Base of the values that a GPU holds. `numpy.asarray` copies one to the host."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DeviceSnapshot(NamedTuple):
    """Stands in for a snapshot from when a GPU writes the value until the host reads it."""

    value: OnDevice
    version: int


class _Loan(NamedTuple):
    """Stands in for a snapshot while compiled code changes the value in place."""

    value: Array
    version: int
    process: int
    thread: int


class _Handle:
    """The base of a view, and so of all views of that. While it lives, someone can see the memory."""

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self.__array_interface__ = memory.reshape(-1).view(np.uint8).__array_interface__

    def view(self) -> Array:
        view = np.asarray(self).view(self._memory.dtype).reshape(self._memory.shape)
        view.flags.writeable = False
        return view


_UNINITIALISED = Snapshot(None, 0)


class VariableStore:
    """A value that has been read never changes, so a reader needs no lock and never sees half a write.

    An update works in place if no view of the value is left, and on a copy otherwise.
    """

    def __init__(self) -> None:
        self._held: dict[VariableKey, Snapshot | DeviceSnapshot | _Loan] = {}
        self._private: dict[VariableKey, tuple[Array, weakref.ref[_Handle]]] = {}
        """The memory that only this store refers to directly, and the handle of the views that it has given out."""
        self._lock = freed_in_child(threading.RLock())
        self._returned = threading.Condition(self._lock)
        self.writes = 0
        """Counts the writes to all variables, so that one comparison shows that none has changed."""
        self.reshaped: frozenset[VariableKey] = frozenset()
        """The variables that have been given a shape other than the one that their graph declares."""
        self.captured: set[VariableKey] = set()
        """The variables that a dataset's function may use at any time, whichever function made the dataset."""

    def read(self, key: VariableKey) -> Snapshot:
        """A value on a GPU moves to the host, and the GPU's memory is let go."""
        held = self._held.get(key, _UNINITIALISED)
        if isinstance(held, Snapshot) or isinstance(held := self.peek(key), Snapshot):
            return held
        value = np.asarray(held.value)
        value.flags.writeable = False
        snapshot = Snapshot(value, held.version)
        with self._lock:
            if self._held.get(key) is held:
                self._held[key] = snapshot
        return snapshot

    def peek(self, key: VariableKey) -> Snapshot | DeviceSnapshot:
        """As `read`, but the value stays where it is."""
        held = self._held.get(key, _UNINITIALISED)
        if isinstance(held, _Loan):
            with self._lock:
                self._await_loans([key])
                held = self._held.get(key, _UNINITIALISED)
                return Snapshot(held.value.copy(), held.version) if isinstance(held, _Loan) else held
        return held

    def write(self, values: Mapping[VariableKey, Array | OnDevice | None], *, if_versions: Sequence[int] = ()) -> bool:
        """Store `values`, which the caller gives up, unless one has been written since it had its `if_versions`.

        That ends their loans. A value may be the memory that was lent for it.
        """
        with self._lock:
            self._await_loans(values)
            if any(self._held.get(key, _UNINITIALISED).version != v for key, v in zip(values, if_versions)):
                return False
            # All at once, so that a child that is forked meanwhile has all of the write or none.
            self._held |= {key: self._next_snapshot(key, value) for key, value in values.items()}
            self.writes += 1
            self._returned.notify_all()
        return True

    def lend(self, keys: Sequence[VariableKey]) -> list[Snapshot]:
        """The values' memory, for this thread to change. Others wait until it writes them, or drops what it got."""
        with self._lock:
            self._await_loans(keys)
            return [self._lend(key) for key in keys]

    def is_lent_as(self, key: VariableKey, value: Array | OnDevice) -> bool:
        held = self._held.get(key)
        if not isinstance(held, _Loan) or isinstance(value, OnDevice):
            return False
        return (address_of(held.value), held.value.shape) == (address_of(value), value.shape)

    def _lend(self, key: VariableKey) -> Snapshot:
        held = self._held.get(key, _UNINITIALISED)
        value, version = self.read(key) if isinstance(held, DeviceSnapshot) else held[:2]
        if value is None:
            return Snapshot(None, version)
        borrower = (version, os.getpid(), threading.get_ident())
        memory, handle = self._private.pop(key, (value, None))
        del value, held
        self._held[key] = loan = _Loan(memory, *borrower)  # from now on, no reader can get a view
        if handle is None or handle() is not None:
            self._held[key] = loan = _Loan(memory.copy(), *borrower)
        lent = _Handle(loan.value)
        weakref.finalize(lent, self._take_back, key, version).atexit = False
        return Snapshot(lent.view(), version)

    def _take_back(self, key: VariableKey, version: int) -> None:
        """After a call that failed in mid-update."""
        held = self._held.get(key)
        if isinstance(held, _Loan) and held.version == version:
            with self._lock:
                self._held[key] = self._next_snapshot(key, held.value)
                self.writes += 1
                self._returned.notify_all()

    def _next_snapshot(self, key: VariableKey, value: Array | OnDevice | None) -> Snapshot | DeviceSnapshot:
        held = self._held.get(key, _UNINITIALISED)
        self._private.pop(key, None)
        if isinstance(value, OnDevice):
            return DeviceSnapshot(value, held.version + 1)
        if value is not None and isinstance(held, _Loan) and self.is_lent_as(key, value):
            handle = _Handle(held.value)
            self._private[key], value = (held.value, weakref.ref(handle)), handle.view()
        return Snapshot(value, held.version + 1)

    def _await_loans(self, keys: Iterable[VariableKey]) -> None:
        """But for those that nobody else could end: this thread's own, under a signal handler, or a parent's."""

        def is_out(key: VariableKey) -> bool:
            held = self._held.get(key)
            return isinstance(held, _Loan) and held.process == os.getpid() and held.thread != threading.get_ident()

        while any(map(is_out, list(keys))):
            self._returned.wait()

    def values(self) -> dict[VariableKey, Array]:
        """Of all variables that have one, at one moment."""
        with self._lock:
            self._await_loans(self._held)
            return {key: value for key in list(self._held) if (value := self.read(key).value) is not None}

    def mark_reshaped(self, key: VariableKey) -> None:
        with self._lock:
            self.reshaped |= {key}

    @property
    def is_empty(self) -> bool:
        return not self._held

    def forget(self, key: VariableKey) -> None:
        """Free one value. It takes no lock, since the garbage collector may call it at any time."""
        self._held.pop(key, None)
        self._private.pop(key, None)

    def keep_only(self, keys: Collection[VariableKey]) -> None:
        """Free the values that nothing will read again."""
        with self._lock:
            for key in self._held.keys() - keys:
                self.forget(key)
