"""How to compile: one value for models, sessions and traced functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphkiln.backends.backend import TARGETS, BackendOptions
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.cores import checked_threads
from graphkiln.runtime.files.access import FileAccess, Folders
from graphkiln.runtime.processor import default_arch

if TYPE_CHECKING:
    from graphkiln._amp import Amp
    from graphkiln.ir.core import Module

TF32_SETTING, TRUST_SETTING, GUARD_SETTING = "GRAPHKILN_TF32", "GRAPHKILN_TRUST_IR", "GRAPHKILN_GUARD_PAGES"
LEVELS = ("tf", "prim", "loop")

Passes: TypeAlias = str | Iterable[str] | Mapping[str, str | Iterable[str]] | None


@dataclass(frozen=True, kw_only=True)
class Options(BackendOptions):
    """They mean what they do in `graphkiln.compile`, and are checked before any slow work."""

    amp: Amp | None = None
    numerics: str | None = None
    passes: Mapping[str, str] = field(default_factory=dict)
    """The user's own pipeline for each level that has one."""
    py_funcs: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tuned: Mapping[str, Any] = field(default_factory=dict)
    """Schedules that won when they were timed, as `loop.tuned` holds them."""
    soft_placement: bool = True
    freezes: Callable[[Any], bool] | None = None
    """Asked about each variable that a traced function only reads: whether to keep its value, which can be packed."""
    trust_ir: bool | None = None
    allow_read: Folders = None
    allow_write: Folders = None

    def __post_init__(self) -> None:
        _require_among("target", self.target, TARGETS)
        _require_among("numerics", self.numerics, ("default", "strict"), or_none=True)
        for flag in ("tf32", "trust_ir"):
            _require_among(flag, getattr(self, flag), (True, False), or_none=True)
        if not isinstance(self.arch, str | None):
            raise InvalidArgumentError(f"arch must be a name such as 'avx2' or 'sm_80', got {self.arch!r}")
        checked = {
            "threads": checked_threads(self.threads),
            "amp": self.amp if self.amp is None else _as_amp(self.amp),
            "passes": _by_level(self.passes),
            "py_funcs": _callbacks(self.py_funcs),
        }
        vars(self).update(checked)

    @staticmethod
    def of(**given: Any) -> Options:
        """From the keywords of a public function, in any form that it takes them."""
        return Options(**given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A traced function that an earlier release pickled has fewer options, and those unchecked."""
        vars(self).update(vars(Options(**state)))

    def with_defaults(self) -> Options:
        """The environment decides what the caller left open."""
        tf32, trust_ir = _setting(TF32_SETTING, "0", "1"), os.environ.get(TRUST_SETTING, "")
        return replace(
            self,
            arch=self.arch or (default_arch() if self.target == "cpu" else None),
            tf32=tf32 == "1" if self.tf32 is None else self.tf32,
            trust_ir={"0": False, "1": True}.get(trust_ir) if self.trust_ir is None else self.trust_ir,
            guard_pages=self.guard_pages or _setting(GUARD_SETTING, "before", "after"),
        )

    def for_loading(self, files: FileAccess) -> dict[str, Any]:
        """The keywords of `graphkiln.load` that give the same model again, but for its callbacks."""
        return {
            "target": self.target,
            "threads": self.threads,
            **({"tf32": True} if self.tf32 else {}),
            **files.options,
        }

    def file_access(self, source: object) -> FileAccess:
        return FileAccess.for_model(source, self.allow_read, self.allow_write)


class Watcher(NamedTuple):
    """Follows the compilation of one function."""

    progress: Callable[[str], None] | None = None
    """Is told of each stage as it begins."""
    after_step: Callable[[str, Module], None] | None = None
    """Sees the module after each pass."""

    def begin(self, stage: str) -> None:
        if self.progress is not None:
            self.progress(stage)

    def see(self, step: str, module: Module) -> None:
        if self.after_step is not None:
            self.after_step(step, module)


def _require_among(name: str, value: object, known: tuple[object, ...], *, or_none: bool = False) -> None:
    if not (or_none and value is None) and value not in known:
        raise InvalidArgumentError(f"{name} must be {' or '.join(map(repr, known))}, got {value!r}")


def _setting(name: str, *known: str) -> str | None:
    if (value := os.environ.get(name, "").strip().lower()) not in ("", *known):
        raise InvalidArgumentError(f"{name} must be {' or '.join(known)}, got '{value}'")
    return value or None


def _as_amp(given: object) -> Amp:
    from graphkiln._amp import as_amp  # only now, since it imports the tf dialect

    return as_amp(given)


def pipeline_of(steps: str | Iterable[str]) -> str:
    names = list(steps) if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError(f"passes must be names that register_pass was given, got {steps!r}")
    return ",".join(names)


def _by_level(given: Passes) -> dict[str, str]:
    pipelines = {}
    for level, steps in given.items() if isinstance(given, Mapping) else [("tf", given or ())]:
        _require_among("a level in passes", level, LEVELS)
        pipelines[level] = pipeline_of(steps)
    return {level: pipeline for level, pipeline in pipelines.items() if pipeline}


def _callbacks(given: Any) -> dict[str, Callable[..., Any]]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(f"py_funcs must map tokens or op types to functions, got {given!r}")
    for token, function in (given or {}).items():
        if not callable(function):
            raise InvalidArgumentError(f"py_funcs[{token!r}] must be callable, got {function!r}")
    return dict(given or {})
