"""Keeps a model's winning schedules in the cache, for all its compilations with one number of threads."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from graphkiln._storage.cache import CacheEntry
from graphkiln._tuning.request import Tuning
from graphkiln.runtime.cores import usable_cores


class Winners:
    """A kernel's name covers its shapes and its target, so the other options need no part in the key."""

    def __init__(self, entry: CacheEntry, threads: int | None) -> None:
        self._entry, self._key = entry, _digest(entry.key.of_model, threads or usable_cores())
        container = entry.folder.read(self._key)
        self.tuned: dict[str, Any] = container.data("tuned") if container else {}
        self._seconds: dict[str, float] = container.data("seconds") if container else {}

    def answer(self, request: Tuning) -> bool:
        """Whether they come from as long a search, with the same options and sizes of inputs."""
        return not request.again and self._seconds.get(self._name_of(request), 0) >= request.seconds

    def keep(self, request: Tuning) -> None:
        name, tuned = self._name_of(request), self.tuned | (request.outcome.tuned if request.outcome else {})
        self._seconds[name] = max(self._seconds.get(name, 0), request.seconds)
        if self._entry.key.is_current():
            self._entry.folder.write(self._key, {"tuned": tuned, "seconds": self._seconds})
            request.is_kept = True

    def _name_of(self, request: Tuning) -> str:
        feeds = request.feeds.items() if isinstance(request.feeds, Mapping) else ()
        return _digest(self._entry.key.digest, [(name, getattr(value, "shape", value)) for name, value in feeds])


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
