"""What to take from a model's file, and what comes of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from graphkiln.frontend.names import is_several
from graphkiln.ir.errors import InvalidArgumentError

if TYPE_CHECKING:
    from graphkiln.frontend.ports import Port
    from graphkiln.frontend.saved import Saved
    from graphkiln.ir.core import Module
    from graphkiln.runtime.files.access import Folders

State: TypeAlias = Literal["none", "used", "all"]
"""Which of a model's variables and tables `@init` sets up."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Most of these are `graphkiln.compile`'s. It keeps copies, since a model may be read again much later."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    signature: str | None = None
    tags: str | Sequence[str] | None = None
    shapes: Mapping[str, Sequence[int | None] | None] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    init: Sequence[str] | None = None
    weights: Path | None = None
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    targets: Sequence[str] = ()
    """Nodes to run for their effects."""
    state: State = "used"

    def __post_init__(self) -> None:
        copies = vars(self)
        copies |= {name: _names(copies[name], name) for name in ("inputs", "outputs", "init", "targets")}
        copies |= {name: _by_input(copies[name], name) for name in ("shapes", "constants")}
        if not isinstance(self.custom_objects, Mapping | None):
            raise InvalidArgumentError(f"custom_objects must be a dict by name, got {self.custom_objects!r}")
        if not isinstance(self.weights, str | os.PathLike | None):
            raise InvalidArgumentError(f"weights must be the path of a file, got {type(self.weights).__name__}")
        copies["custom_objects"] = dict(self.custom_objects or {})
        copies["weights"] = None if self.weights is None else Path(self.weights).expanduser().absolute()
        copies["tags"] = list(copies["tags"]) if is_several(self.tags) else self.tags

    @staticmethod
    def of(**given: Any) -> Selection:
        """From the keywords of a public function, in any form that it takes them."""
        return Selection(**given)


class Permissions(NamedTuple):
    allow_read: Folders = None
    trust_ir: bool | None = None
    """Whether text below the tf dialect may run. By default it may where the caller can see that it is text."""


@dataclass
class LoadedModel:
    """`module.main` takes `inputs` and gives `outputs`. If there is a public `init`, it must run once first."""

    module: Module
    inputs: list[Port]
    outputs: list[Port]
    format: str
    saved: Saved | None = None
    """The variables and files in it go with the module."""


def _names(given: Iterable[Any] | None, option: str) -> list[str] | None:
    if given is None:
        return None
    items: list[Any] = list(given) if is_several(given) else [given]
    names = [getattr(item, "name", item) for item in items]
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError(f"{option} must be a list of names, got {given!r}")
    return names


def _by_input(given: Mapping[str, Any] | None, option: str) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(f"{option} must be a dict by input name, got {given!r}")
    return dict(given or {})
