"""The user's own layers and functions, which a config may name. The compile cache must know whether there are any."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

from graphkiln.ir.errors import InvalidArgumentError

PACKAGES_OF_KERAS = ("keras", "tf_keras", "tensorflow", "tensorflow_core")
"""What comes from any other is the user's."""

registered: dict[str, Any] = {}
"""Those of the whole process."""
_scoped: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("custom_objects")


def in_force() -> Mapping[str, Any]:
    return {**registered, **_scoped.get({})}


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Configs that are read inside may name these."""
    if not isinstance(custom_objects, Mapping | None):
        raise InvalidArgumentError(f"custom_objects must be a dict by name, got {custom_objects!r}")
    token = _scoped.set({**_scoped.get({}), **(custom_objects or {})})
    try:
        yield
    finally:
        _scoped.reset(token)
