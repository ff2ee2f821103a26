"""Takes a source through the frontend and the compiler: to a `Model`, or part of the way."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from graphkiln._calls.hints import hinting
from graphkiln._driver import Compiler, weight_bytes
from graphkiln._model import Model
from graphkiln._options import Options, Watcher
from graphkiln._origin import Settling, Source
from graphkiln._precision.trials import Trial
from graphkiln._storage.cache import CacheEntry
from graphkiln._storage.cache_key import names_beside
from graphkiln._tuning.request import Tuning
from graphkiln.backends.backend import Backend
from graphkiln.dialects.loop.target import GpuTarget, Target
from graphkiln.frontend.readers import load_model, read_model
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.passes.tf.auto_mixed_precision import Report
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.locks import COMPILING
from graphkiln.runtime.state.resources import Resources

_LARGEST_KEPT_BYTES = 16 << 20
"""With more weights, a model reads its file again for `ir()` and `save()`, rather than keep them unpacked too."""
_NOBODY = Watcher()


def build_model(
    source: Any,
    selection: Selection,
    options: Options,
    watcher: Watcher = _NOBODY,
    *,
    files: FileAccess | None = None,
    entry: CacheEntry | None = None,
    tuning: Tuning | None = None,
    elsewhere: GpuTarget | None = None,
    hints: bool = False,
) -> Model:
    """The result is stored in `entry`, if it follows from the key alone. One for `elsewhere` can only be saved.

    `hints` are for a user who can give `shapes` and `constants`.
    """
    compiler = Compiler(options, Resources(files or options.file_access(source)), elsewhere)
    watcher.begin("reading the model")
    file = read_model(source, split_weights=True)
    path = file.path.absolute() if file.path and file.path.is_file() else None  # a pipe cannot be read twice
    take_stamp = functools.partial(_stamp, file.parts, path, selection.weights)
    stamp, is_cacheable = take_stamp(), file.is_cacheable
    loaded = load(file, selection, compiler)
    del file  # the parsed message is a copy of the weights
    report = rewrite(loaded, compiler, source)
    is_large = weight_bytes(loaded.module) > _LARGEST_KEPT_BYTES
    if path is None or stamp is None or not is_large:
        imported = functools.partial(_copy_of, _copy_of(loaded))
    else:
        imported = functools.partial(_read_again, path, lambda: take_stamp() == stamp, selection, compiler, report)
    if entry is not None and path is not None:  # a link out of the model's folder keeps a path that is not listed
        folder = path.parent.resolve()
        compiler.resources.files.keyed = frozenset(str(folder / name) for name in names_beside(entry.key.files))
    settling = Settling(loaded.saved, compiler, has_own_init=bool(selection.init))

    def bind(module: Module) -> None:
        nonlocal is_cacheable
        settling(module)
        is_cacheable &= compiler.resources.is_empty
        if is_large:  # dead IR is full of cycles, and the collector does not know what its arrays weigh
            gc.collect()

    def tune(planned: Module) -> None:
        from graphkiln._tuning import tuner

        tuner.tune(cast(Tuning, tuning), compiler, loaded.inputs, planned)

    built = compiler.compile(loaded.module, bind, source, watcher, tune if tuning else None)
    results = [replace(port, type=type_) for port, type_ in zip(loaded.outputs, built.result_types)]
    warned = report is not None and not report.converted  # which a model from the cache would not do again
    if entry is not None and is_cacheable and not warned:
        entry.store(built.executable, loaded.inputs, results, compiler.options.tuned)
    model = Model(built.executable, loaded.inputs, results, Source(imported, compiler, built.executable, settling))
    if hints and built.awaited:
        model._call = hinting(model._call, loaded.inputs, built.awaited)
    return model


def load(source: Any, selection: Selection, compiler: Compiler) -> LoadedModel:
    permissions = Permissions(compiler.resources.files.options["allow_read"], compiler.options.trust_ir)
    with COMPILING:
        return load_model(source, selection, permissions)


def rewrite(
    loaded: LoadedModel, compiler: Compiler, source: object = None, target: Target | None = None
) -> Report | None:
    """`Compiler.rewrite`, whose trials each run the model's `init` on state of their own."""

    def trial(module: Module) -> Trial:
        own = compiler.apart(passes={})
        own.prepare(module, Settling(loaded.saved, own), source)
        return Trial(own)

    return compiler.rewrite(loaded.module, loaded.inputs, trial, target=target)


def prepared_model(
    source: Any, selection: Selection, options: Options, watcher: Watcher = _NOBODY, target: Target | None = None
) -> LoadedModel:
    """The model as it is about to be lowered: flat, with calls inlined and read-only variables frozen.

    Only `init` and the trials of mixed precision run, so this needs no GPU.
    """
    here = replace(options, target="reference" if options.amp is None else "cpu", arch=None)
    compiler = Compiler(here, Resources(options.file_access(source)))
    loaded = _copy_of(source) if isinstance(source, LoadedModel) else load(source, selection, compiler)
    rewrite(loaded, compiler, source, target)
    compiler.prepare(loaded.module, Settling(loaded.saved, compiler), source, watcher)
    return loaded


@dataclass
class Planned:
    """A model as its backend takes it."""

    module: Module
    backend: Backend
    inputs: list[str]
    outputs: list[str]


def plan_model(
    source: Any, selection: Selection, options: Options, watcher: Watcher = _NOBODY, elsewhere: Target | None = None
) -> Planned:
    """For this processor, or one `elsewhere`. The source may be a `LoadedModel`."""
    compiler = Compiler(options, Resources(), elsewhere)
    loaded = prepared_model(source, selection, options, watcher, compiler.backend.target)
    compiler.lower(loaded.module, watcher)
    inputs, outputs = ([port.name for port in ports] for ports in (loaded.inputs, loaded.outputs))
    return Planned(compiler.plan(loaded.module, watcher), compiler.backend, inputs, outputs)


def _stamp(parts: Callable[[Path], list[Path]], path: Path | None, weights: Path | None) -> object:
    """Changes if the file does, or one that belongs to it."""
    try:
        files = [*parts(path), *filter(None, [weights])] if path else []
        return path and {file: (s.st_size, s.st_mtime_ns) for file in files for s in [file.stat()]}
    except OSError:
        return None


def _read_again(
    path: Path, is_unchanged: Callable[[], bool], selection: Selection, compiler: Compiler, report: Report | None
) -> LoadedModel:
    if not is_unchanged():
        raise FailedPreconditionError(f"{path} has changed since it was compiled, so its IR is gone")
    loaded = load(path, selection, compiler)
    compiler.rewrite(loaded.module, earlier=report)
    return loaded


def _copy_of(loaded: LoadedModel) -> LoadedModel:
    return replace(loaded, module=loaded.module.clone())
