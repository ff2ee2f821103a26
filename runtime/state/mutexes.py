"""The locks of `tf.CriticalSection`."""

from __future__ import annotations

import threading
import weakref

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.runtime.deadlines import wait_in_time
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import held_by, scalar_of
from graphkiln.runtime.state.resources import Resources


class _Mutex:
    def __init__(self) -> None:
        self._lock = freed_in_child(threading.Lock())
        self._owner: int | None = None

    def acquire(self) -> None:
        if self._owner == threading.get_ident():
            raise FailedPreconditionError("a call tried to enter a critical section that it has not left")
        wait_in_time(self._lock.acquire)
        self._owner = threading.get_ident()

    def release(self) -> None:
        self._owner = None
        self._lock.release()

    def close(self) -> None:
        """Whoever holds it lets go when its call ends."""


class _Hold:
    """As in TensorFlow, dropping it frees the mutex, so a call that fails leaves none locked."""

    def __init__(self, mutex: _Mutex) -> None:
        mutex.acquire()
        self.release = weakref.finalize(self, mutex.release)


@prepares("mutexes.open")
def _open(resources: Resources, *, name: tuple[str, str]) -> Handler:
    return lambda: [scalar_of(resources.shared(("mutex", *name), _Mutex))]


@handles("mutexes.lock")
def lock(mutex: Array) -> list[Array]:
    return [scalar_of(_Hold(held_by(mutex, _Mutex, "a mutex")))]


@handles("mutexes.unlock")
def unlock(hold: Array) -> list[Array]:
    held_by(hold, _Hold, "the lock of a mutex").release()
    return []
