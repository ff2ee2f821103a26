"""Keeps compiled models on disk. Loading one imports neither the frontend's parsers nor the passes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from graphkiln._cache_folder import CacheFolder
from graphkiln._cache_key import CacheKey, key_of
from graphkiln._model import Model
from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import FailedPreconditionError, InternalError
from graphkiln.runtime import boxes
from graphkiln.runtime.executable import Executable
from graphkiln.runtime.file_access import FileAccess
from graphkiln.runtime.host import Host
from graphkiln.runtime.native import NativeExecutable
from graphkiln.runtime.resources import Resources

_SELF_CONTAINED_HANDLERS = frozenset({"identity", "factorize", "random_counter", "string_length", *boxes.HANDLERS})
"""The others need variables, Python functions, or IR to compile later, none of which an entry holds."""


@dataclass(frozen=True)
class CacheEntry:
    """The place of one model, with one set of options, in the cache."""

    folder: CacheFolder
    key: CacheKey

    @staticmethod
    def of(source: object, options: Mapping[str, Any]) -> CacheEntry | None:
        folder = CacheFolder.from_environment()
        key = key_of(source, options) if folder else None
        return CacheEntry(folder, key) if folder and key else None

    def load(self, threads: int | None, files: FileAccess, compile_afresh: Callable[[], Model]) -> Model | None:
        """`compile_afresh` serves `Model.ir`, since an entry holds only the final stage."""
        contents = self.folder.read(self.key.digest)
        if contents is None:
            return None
        if any(site.is_primitive for site in contents["program"].host_sites):
            importlib.import_module("graphkiln.dialects.prim.builder")  # registers their evaluators
        executable = NativeExecutable(contents["program"], Host(Resources(files), {}, _no_compiler), threads)
        inputs, outputs = ([Port(*fields) for fields in contents[side]] for side in ("inputs", "outputs"))

        @functools.cache
        def with_stages() -> Model:
            if not self.key.is_current():
                raise FailedPreconditionError(
                    f"{self.key.files[0]} has changed since it was compiled, so its IR cannot be shown"
                )
            return compile_afresh()

        def module_of() -> Any:
            recall = with_stages()._module_of
            return recall and recall()

        return Model(executable, inputs, outputs, lambda stage: with_stages().ir(stage), module_of)

    def store(self, executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        if not isinstance(executable, NativeExecutable) or not self.key.is_current():
            return
        program = executable.program
        fits = sum(weight.nbytes for weight in program.weights) <= self.folder.most_bytes
        if fits and all(
            site.is_primitive or site.call.handler in _SELF_CONTAINED_HANDLERS for site in program.host_sites
        ):
            ports = {
                side: tuple((p.name, p.tensor, p.type) for p in ports)
                for side, ports in (("inputs", inputs), ("outputs", outputs))
            }
            self.folder.write(self.key.digest, {"program": program, **ports})


def _no_compiler(callee: object) -> NoReturn:
    raise InternalError("a cached program asked for a function to be compiled")
