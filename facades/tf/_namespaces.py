"""Modules that are made of other modules' names, so that TensorFlow's deep tree of them needs no file for each."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphkiln.frontend.names import near_names

_ROOT = "graphkiln.tf"


class Namespace(ModuleType):
    """`members`, then the public names of `source`, which is imported when one is wanted. `adapt` changes those."""

    def __init__(
        self, path: str, source: str | ModuleType = "", adapt: Callable[[Any], Any] | None = None, /, **members: Any
    ) -> None:
        super().__init__(f"{_ROOT}.{path}".rstrip("."))
        self._path, self._source, self._adapt = path, source, adapt
        vars(self).update(members, __path__=[])

    def _offered(self) -> tuple[Any, list[str]]:
        source: Any = self._source
        source = importlib.import_module(source) if source and isinstance(source, str) else source
        return source, list(vars(source).get("__all__") or dir(source)) if source else []

    def __dir__(self) -> list[str]:
        return sorted(name for name in {*vars(self), *self._offered()[1]} if not name.startswith("_"))

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return dir(self)
        source, offered = (None, []) if name.startswith("_") else self._offered()
        path = f"{self._path}.{name}".lstrip(".")
        if name not in offered:
            hint = "" if name.startswith("_") else near_names(name, dir(self))
            raise AttributeError(
                f"graphkiln.tf has no tf.{path}. It has the part of TensorFlow that runs saved models, which "
                f"docs/tensorflow-swap.md lists, and every op in tf.raw_ops{hint}"
            )
        found = getattr(source, name)
        if isinstance(found, ModuleType) and not isinstance(found, Namespace):
            found = Namespace(path, found, self._adapt)
        elif self._adapt is not None:
            found = self._adapt(found)
        vars(self)[name] = found
        return found


class NamespaceImporter:
    """Lets `import graphkiln.tf.a.b` give the attribute `tf.a.b`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        parent, _dot, last = name.rpartition(".")
        found = getattr(sys.modules.get(parent), last, None) if name.startswith(f"{_ROOT}.") else None
        loader: Any = self
        return ModuleSpec(name, loader, loader_state=found, is_package=True) if isinstance(found, Namespace) else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return spec.loader_state

    def exec_module(self, module: ModuleType) -> None:
        """It is whole already."""
