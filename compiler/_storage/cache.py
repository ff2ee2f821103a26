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
        if options.target != "cpu" or selection.init is not None or options.py_funcs or options.passes:
            return None
        if custom_objects.in_force():
            return None
        folder = CacheFolder.chosen(cache)
        key = key_of(source, _facts(selection, options)) if folder else None
        return CacheEntry(folder, key) if folder and key else None

    def load(self, options: Options, files: FileAccess, compile_afresh: Callable[[], Model]) -> Model | None:
        """`compile_afresh` serves `Model.ir` and `Model.save`, since an entry holds only the final stage."""
        container = self.folder.read(self.key.digest)
        stored = container and container.code("compiled")
        if not container or not stored or container.data("tuned") != options.tuned:
            return None

        def compile_again() -> Model:
            if not self.key.is_current():
                raise FailedPreconditionError(
                    f"{self.key.files[0]} has changed since it was compiled, so its IR is gone"
                )
            return compile_afresh()

        origin = Deferred(compile_again, {"threads": options.threads, **files.options})
        return Model(*revive(stored, options.threads, files), origin)

    def store(
        self, executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port], tuned: Mapping[str, Any]
    ) -> None:
        stored = stored_form(executable, inputs, outputs) if self.key.is_current() else None
        if stored and sum(weight.nbytes for weight in stored["program"].weights) <= self.folder.most_bytes:
            self.folder.write(self.key.digest, {"compiled": stored, "tuned": tuned})


def _facts(selection: Selection, options: Options) -> dict[str, Any]:
    """Every option, so that a new one is in the key from the start. The folders change no code."""
    facts = vars(selection) | vars(options) | {"allow_read": None, "allow_write": None}
    if options.amp is not None:
        from graphkiln._amp import cache_facts

        facts["amp"] = cache_facts(options.amp)
    return facts
