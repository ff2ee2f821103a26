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

    It takes a variable as a constant, which is faster, for as long as nothing changes it. After that it is read at
    each call, since a program that takes turns to train and predict would else compile for ever.
    """

    def __init__(self, layer: Any, function: Callable[..., Any], signature: Sequence[Any] | None = None) -> None:
        self._layer, self._python, self._signature = layer, function, signature
        self._function: Function | None = None
        self._edits = self._writes = -1
        self._revisions: list[int] = []
        self._versions: dict[Any, int] = {}
        """Of the variables that are constants."""
        self._changing: set[Any] = set()
        self._changes = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        if function is None or self._edits != Edits.count or (self._versions and self._writes != VARIABLES.writes):
            function = self._current()
        return function(*args, **kwargs)

    def _current(self) -> Function:
        edits, writes, revisions = Edits.count, VARIABLES.writes, self._revisions
        if edits != self._edits:
            revisions = [layer._revision for layer in self._layer._all_layers() if layer._revision]
        changed = {key for key, version in list(self._versions.items()) if VARIABLES.read(key).version != version}
        if changed or revisions != self._revisions or self._function is None:
            self._changing |= changed
            self._changes += bool(changed)
            self._versions, options = {}, Options(freezes=self._freezes)
            self._function = Function(self._python, self._signature, reduce_retracing=True, options=options)
        self._edits, self._writes, self._revisions = edits, writes, revisions
        return self._function

    def _freezes(self, key: Any) -> bool:
        """After two changes none is a constant, so that a program that changes one after another settles."""
        if key in self._changing or self._changes > 1:
            return False
        self._versions.setdefault(key, VARIABLES.read(key).version)
        return True
