"""Compiles what layers do, and again after they have changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln._options import Options
from graphkiln._tracing.function import Function
from graphkiln._tracing.running.resources import VARIABLES


class Edits:
    """Counts the changes to all layers' attributes, so that one comparison shows that there has been none."""

    count = 0


class Compiled:
    """A traced function that follows changes to `layer`, such as to what is `trainable`.

    freezes: take the weights as constants, which is faster, for as long as nothing changes them. After that they are
        read at each call, since a program that takes turns to train and predict would else compile for ever.
    """

    def __init__(
        self, layer: Any, function: Callable[..., Any], signature: Sequence[Any] | None = None, *, freezes: bool = False
    ) -> None:
        self._layer, self._python, self._signature, self._freezes = layer, function, signature, freezes
        self._function: Function | None = None
        self._edits = self._writes = -1
        self._revisions: list[Any] = []
        self._versions: dict[Any, int] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        if function is None or self._edits != Edits.count or (self._freezes and self._writes != VARIABLES.writes):
            function = self._function = self._current()
        results = function(*args, **kwargs)
        if self._freezes and not self._versions:  # the first call may have built the layer
            self._versions = {w._key: VARIABLES.read(w._key).version for w in self._layer.weights}
        return results

    def _current(self) -> Function:
        self._edits, self._writes = Edits.count, VARIABLES.writes
        revisions = [layer._revision for layer in self._layer._all_layers() if layer._revision]
        is_stale = revisions != self._revisions
        if self._freezes and any(VARIABLES.read(key).version != version for key, version in self._versions.items()):
            self._freezes, is_stale = False, True
        self._revisions = revisions
        if self._function is not None and not is_stale:
            return self._function
        self._versions = {}
        return Function(self._python, self._signature, reduce_retracing=True, options=Options(freezes=self._freezes))
