"""Keeps compiled models on disk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln._cache_folder import CacheFolder
from graphkiln._cache_key import CacheKey, key_of
from graphkiln._model import Model
from graphkiln._stored import Deferred, revive, stored_form
from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.runtime.executable import Executable
from graphkiln.runtime.files.access import FileAccess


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
        """`compile_afresh` serves `Model.ir` and `Model.save`, since an entry holds only the final stage."""
        container = self.folder.read(self.key.digest)
        stored = container and container.code("compiled")
        if not stored:
            return None

        def compile_again() -> Model:
            if not self.key.is_current():
                raise FailedPreconditionError(
                    f"{self.key.files[0]} has changed since it was compiled, so its IR is gone"
                )
            return compile_afresh()

        return revive(stored, threads, files, Deferred(compile_again, {"threads": threads, **files.options}))

    def store(self, executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        stored = stored_form(executable, inputs, outputs) if self.key.is_current() else None
        if stored and sum(weight.nbytes for weight in stored["program"].weights) <= self.folder.most_bytes:
            self.folder.write(self.key.digest, {"compiled": stored})
