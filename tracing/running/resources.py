"""The state that all traced functions and eager ops of the process share."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.state.resources import R, Resources

PROCESS = Resources()
VARIABLES = PROCESS.variables


class SharedResources(Resources):
    """Variables, tables and batch queues are the process's. Each compiled function counts its own random numbers."""

    def __init__(self, files: FileAccess | None = None) -> None:
        super().__init__(files)
        self.variables = VARIABLES

    def shared(self, key: Hashable, make: Callable[[], R]) -> R:
        is_own = isinstance(key, tuple) and key[:1] == ("random",)
        return super().shared(key, make) if is_own else PROCESS.shared(key, make)
