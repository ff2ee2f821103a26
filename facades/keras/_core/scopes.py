"""What a layer needs to know of the call, or the reading of a file, that it is part of."""

from __future__ import annotations

import math
from typing import Any

from graphkiln._tracing.scopes import ThreadState


class _Calling(ThreadState):
    training: bool | None = None
    is_inferring: bool = False
    """Whether the trace serves only to find shapes and dtypes, and will never run."""
    compute_dtype: str | None = None
    """That of the innermost layer that is being called; None outside all."""
    losses: list[Any] | None = None
    """Where `add_loss` and the regularizers of activity put theirs, if they are wanted."""
    keeps_old_rules: bool = True
    """Whether a layer treats masks as the Keras that saved it does, and not as the latest."""


class _Reading(ThreadState):
    version: tuple[int, ...] | None = None
    """Of the Keras that wrote the config that is being read. It may be just (2,) or (3,)."""
    shared: dict[Any, Any] | None = None
    """The layers made so far, by `shared_object_id`."""
    weights_follow: bool = False
    """Then no initializer runs, and a weight takes no memory until a file has shown that it really is that large."""

    def is_before(self, *release: int) -> bool:
        return self.version is not None and is_before(self.version, release)

    @property
    def is_keras2(self) -> bool:
        return self.is_before(3)


def is_before(version: tuple[int, ...], release: tuple[int, ...]) -> bool:
    """A bare (2,) or (3,) stands for the last of its line."""
    return (*version, math.inf) < release


calling, reading = _Calling(), _Reading()
