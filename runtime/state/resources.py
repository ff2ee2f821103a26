"""The state that outlives a call, and that all compiled functions of one model or session share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from graphkiln.ir.errors import CancelledError
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.variables import VariableStore


class _Closable(Protocol):
    def close(self) -> None: ...


R = TypeVar("R", bound=_Closable)


class Resources:
    def __init__(self, files: FileAccess | None = None) -> None:
        self.files = files or FileAccess()
        self.variables = VariableStore()
        self._named: dict[Hashable, Any] = {}
        self._lock = freed_in_child(threading.RLock())
        self._closed = False

    @property
    def is_empty(self) -> bool:
        """Whether no variable holds a value, and nothing that has run has left state, drawn numbers or used a file."""
        return not self._named and self.variables.is_empty and not self.files.was_used

    def require_open(self) -> None:
        if self._closed:
            raise CancelledError("the session has been closed")

    def shared(self, key: Hashable, make: Callable[[], R]) -> R:
        """The resource under `key`, which its first user makes."""
        with self._lock:
            self.require_open()
            if key not in self._named:
                self._named[key] = make()
            resource: R = self._named[key]
        return resource

    def keys_of(self, family: str) -> set[Hashable]:
        """Those that are tuples beginning with `family`."""
        return {key for key in self._named if isinstance(key, tuple) and key[0] == family}

    def held(self, key: Hashable) -> Any:
        return self._named[key]

    def discard(self, key: Hashable) -> None:
        del self._named[key]

    def close(self) -> None:
        """Wake with `CancelledError` every call that waits for another."""
        with self._lock:
            self._closed = True
        for resource in list(self._named.values()):
            resource.close()
