"""Keeps compiled models on disk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln._model import Model
from graphkiln._options import Options
from graphkiln._storage.cache_folder import CacheFolder
from graphkiln._storage.cache_key import CacheKey, key_of
from graphkiln._storage.stored import Deferred, revive, stored_form
from graphkiln.backends.backend import GPU_TARGETS
from graphkiln.frontend.keras import custom_objects
from graphkiln.frontend.ports import Port
from graphkiln.frontend.selection import Selection
from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.runtime.executable import Executable
from graphkiln.runtime.files.access import FileAccess


@dataclass(frozen=True)
class CacheEntry:
    """The place of one model, with one set of options, in the cache."""

    folder: CacheFolder
    key: CacheKey

    @staticmethod
    def of(source: object, selection: Selection, options: Options, cache: object) -> CacheEntry | None:
        """None if the cache is off, or the user's own code or nodes have a part in the result."""
        if options.target == "reference" or selection.init is not None or options.py_funcs or options.passes:
            return None
        if custom_objects.in_force():
            return None
        folder = CacheFolder.chosen(cache)
        key = key_of(source, _facts(selection, options)) if folder else None
        return CacheEntry(folder, key) if folder and key else None

    def load(self, options: Options, files: FileAccess, compile_afresh: Callable[[], Model]) -> Model | None:
        """`compile_afresh` serves `Model.ir` and `Model.save`, since an entry holds only the final stage."""
        container = self.folder.read(self.key.digest)
        if not container or container.data("tuned") != options.tuned:
            return None

        def compile_again() -> Model:
            if not self.key.is_current():
                raise FailedPreconditionError(
                    f"{self.key.files[0]} has changed since it was compiled, so its IR is gone"
                )
            return compile_afresh()

        parts = revive(container, options, files)
        return parts and Model(*parts, Deferred(compile_again, options, files))

    def store(
        self, executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port], tuned: Mapping[str, Any]
    ) -> None:
        stored = stored_form(executable, inputs, outputs, self.folder.most_bytes) if self.key.is_current() else None
        if stored:
            self.folder.write(self.key.digest, {"compiled": stored, "tuned": tuned})


def _facts(selection: Selection, options: Options) -> dict[str, Any]:
    """Every option, so that a new one is in the key from the start. The folders change no code."""
    facts = vars(selection) | vars(options) | {"allow_read": None, "allow_write": None}
    if options.amp is not None:
        from graphkiln._amp import cache_facts

        facts["amp"] = cache_facts(options.amp)
    if options.target in GPU_TARGETS:
        from graphkiln.backends.ptx.loading import target_here

        facts["gpu"] = vars(target_here(options))
    return facts
