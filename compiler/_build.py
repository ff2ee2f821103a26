"""Takes a source through the frontend and the driver to a `Model`."""

from __future__ import annotations

import functools
import gc
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphkiln._amp import Amp
from graphkiln._amp_guard import apply_amp
from graphkiln._cache import CacheEntry
from graphkiln._driver import COMPILING, Driver, weight_bytes
from graphkiln._feeds import keys_in_order
from graphkiln._model import Model
from graphkiln._origin import Source, settle
from graphkiln.frontend.files import GRAPH_DEF, SAVED_MODEL, read_model
from graphkiln.frontend.load import LoadedModel, load_model
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError
from graphkiln.passes.tf.auto_mixed_precision import Report
from graphkiln.runtime.feeds import as_feed
from graphkiln.runtime.files.access import FileAccess, Folders
from graphkiln.runtime.native.profile import Profile
from graphkiln.runtime.state.resources import Resources

_LARGEST_KEPT_BYTES = 16 << 20
"""With more weights, a model reads its file again for `ir()` and `save()`, rather than keep them unpacked too."""
_CHECKPOINT_PART = re.compile(r"(\.index|\.ckpt(-\d+)?|-\d{5}-of-\d{5})$")


def compile_with(
    driver: Driver, source: Any, progress: Callable[[str], None] | None, entry: CacheEntry | None, **selection: Any
) -> Model:
    """`selection` is what `load_model` takes. The result is stored in `entry`, if it follows from the key alone."""
    readable = driver.resources.files.options["allow_read"]
    load: Callable[[Any], LoadedModel] = functools.partial(load_model, allow_read=readable, **selection)
    if progress is not None:
        progress("reading the model")
    file = read_model(source, split_weights=True)
    path = file.path.absolute() if file.path and file.path.is_file() else None  # a pipe cannot be read twice
    stamp = _stamp(path) if path else None
    with COMPILING:
        loaded = load(file)
    reads_only_keyed_files = file.kind in (GRAPH_DEF, SAVED_MODEL) or file.saved is not None
    del file  # the parsed message is a copy of the weights
    module = loaded.module
    report = None if driver.amp is None else mix_precision(loaded, driver, driver.amp, source)
    # The user's own init nodes may draw random numbers or call Python, so they never run a second time.
    has_own_init, is_large = bool(selection.get("init")), weight_bytes(module) > _LARGEST_KEPT_BYTES
    if path is None or stamp is None or not is_large:
        imported = functools.partial(_copy_of, _copy_of(loaded))
    else:
        imported = functools.partial(_read_again, path, stamp, load, driver)
    if entry is not None and path is not None:  # a link out of the model's folder keeps a path that is not listed
        folder = path.parent.resolve()
        driver.resources.files.keyed = frozenset(str(folder / f.parent.name / f.name) for f in entry.key.files[1:])
    initialized = settle(loaded, driver, source)
    if not has_own_init and not (loaded.saved and loaded.saved.variables):
        initialized.frozen = {}
    warned = report is not None and not report.converted  # which a model from the cache would not do again
    is_repeatable = reads_only_keyed_files and driver.resources.is_empty and not warned
    if is_large:  # dead IR is full of cycles, and the collector does not know what its arrays weigh
        gc.collect()
    settled = module.clone() if has_own_init else None
    compiled = driver.build(module, progress)
    results = [replace(port, type=type_) for port, type_ in zip(loaded.outputs, compiled.result_types)]
    if entry is not None and is_repeatable:
        entry.store(compiled.executable, loaded.inputs, results)
    origin = Source(imported, driver, compiled.executable, initialized, settled)
    return Model(compiled.executable, loaded.inputs, results, origin)


def compile_profiled(
    source: Any,
    *,
    target: str = "cpu",
    amp: object = None,
    numerics: str | None = None,
    threads: int | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
    progress: Callable[[str], None] | None = None,
    **selection: Any,
) -> tuple[Model, Callable[..., Profile]]:
    """A model whose kernels count their clock cycles, and its `NativeExecutable.profile`."""
    files = FileAccess.for_model(source, allow_read, allow_write)
    driver = replace(Driver.from_options(target, amp, None, threads, files=files, numerics=numerics), profile=True)
    if target != "cpu":
        raise InvalidArgumentError(f"the target '{target}' has no kernels to profile")
    model = compile_with(driver, source, progress, None, **selection)
    executable: Any = model._executable
    return model, executable.profile


def prepared_model(
    source: Any,
    *,
    amp: object = None,
    numerics: str | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
    **selection: Any,
) -> LoadedModel:
    """The model as it is about to be lowered: flat, with calls inlined and read-only variables frozen."""
    files = FileAccess.for_model(source, allow_read, allow_write)
    driver = Driver.from_options("reference" if amp is None else "cpu", amp, None, None, files=files, numerics=numerics)
    with COMPILING:
        loaded = load_model(source, allow_read=allow_read, **selection)
    if driver.amp is not None:
        mix_precision(loaded, driver, driver.amp, source)
    settle(loaded, driver, source)
    return loaded


def mix_precision(loaded: LoadedModel, driver: Driver, amp: Amp, source: object) -> Report:
    """Convert a module as imported. The guard compiles its trials as `driver` would."""
    samples, inputs = [], loaded.inputs
    for number, feeds in enumerate(amp.samples):
        try:
            keys = keys_in_order(inputs, feeds)
            samples.append([as_feed(feeds[key], port.type, port.name) for key, port in zip(keys, inputs)])
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"sample {number} of mixed precision does not fit: {error.reason}") from None

    def run_samples(trial: Module) -> list[Array]:
        own = replace(
            driver, py_funcs=dict(driver.py_funcs), profile=False, resources=Resources(driver.resources.files)
        )
        settle(replace(loaded, module=trial), own, source)
        run = own.build(trial).executable.run
        return [result for arguments in samples for result in run(*arguments)]

    with COMPILING:
        return apply_amp(loaded.module, amp, run_samples if samples else None)


def _stamp(path: Path) -> object:
    """Changes if the file does, or a checkpoint that belongs to it."""
    try:
        files = [path, *path.parent.glob("variables/*")]
        files += [f for f in path.parent.iterdir() if _CHECKPOINT_PART.search(f.name) or f"{f.name}.meta" == path.name]
        return {file.name: (status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]}
    except OSError:
        return None


def _read_again(path: Path, stamp: object, load: Callable[[Path], LoadedModel], driver: Driver) -> LoadedModel:
    if _stamp(path) != stamp:
        raise FailedPreconditionError(f"{path} has changed since it was compiled, so its IR is gone")
    loaded = load(path)
    if driver.amp is not None:
        mix_precision(loaded, driver, driver.amp, None)
    return loaded


def _copy_of(loaded: LoadedModel) -> LoadedModel:
    return replace(loaded, module=loaded.module.clone())
