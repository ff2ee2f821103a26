"""`graphkiln.compile`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphkiln._model import Model
from graphkiln._options import Options, Passes, Watcher
from graphkiln._storage.cache import CacheEntry
from graphkiln._tuning.request import Tuning
from graphkiln._tuning.winners import Winners
from graphkiln.backends.backend import open_backend
from graphkiln.frontend.selection import Selection
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.files.access import Folders

if TYPE_CHECKING:
    from graphkiln._batching import Batching


def compile(
    source: Any,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    signature: str | None = None,
    tags: Iterable[str] | None = None,
    shapes: Mapping[str, Sequence[int | None] | None] | None = None,
    constants: Mapping[str, Any] | None = None,
    init: Iterable[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    target: str = "cpu",
    arch: str | None = None,
    tf32: bool | None = None,
    amp: object = None,
    numerics: str | None = None,
    passes: Passes = None,
    tune: float | None = None,
    tune_inputs: Mapping[Any, Any] | None = None,
    batching: Batching | None = None,
    py_funcs: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
    trust_ir: bool | None = None,
    cache: bool | str | os.PathLike[str] = True,
    progress: Callable[[str], None] | None = None,
) -> Model:
    """Compile a TensorFlow model. Unknown dimensions stay symbolic, so one compilation serves every size.

    source: a path (.pb, .pbtxt, .meta, .mlir, .keras, .h5, .json, a SavedModel's folder), a file's bytes, a GraphDef,
        a Keras model, or anything with `as_graph_def()`.
    inputs, outputs: tensor names, signature keys or Keras layers' names. They are found when left out.
    signature, tags: choose from a SavedModel; by default "serving_default" and ["serve"].
    shapes: replaces the shapes of inputs, with None for an unknown extent.
    constants: pins placeholders to values.
    init: the nodes to run once, before the first call.
    weights: a file of weights for a Keras config, or to take the place of a Keras model's own.
    custom_objects: `gk.keras` layers and functions for those of a Keras model that are not built in, by name.
    target: "cpu", "cuda", "ptx-sim" to simulate the GPU's code, or "reference" to evaluate in NumPy.
    arch: an older level than the machine's own, such as "avx2" or "sm_80".
    tf32: lets a GPU's tensor cores multiply float32, keeping 10 bits of each operand's fraction.
    amp: "float16", "bfloat16", "int8", "int16" or a `graphkiln.Amp`, to run in fewer bits where that is safe.
    numerics: "strict" turns off every rewrite that changes rounding, such as Winograd's convolution.
    passes: the names of more passes, to run on the tf dialect; or such lists by level: "tf", "prim" and "loop".
    tune: the seconds to spend on timing other schedules for the CPU's kernels. The winners go into the cache, where
        later compilations of this model find them, and into what `save` writes.
    tune_inputs: the feeds to time it on. Otherwise they are made up, and each input's shape must be known.
    batching: a `graphkiln.Batching`, to gather concurrent calls into batches where that is proved safe.
    py_funcs: Python functions, by a PyFunc's token or by a custom op's type.
    threads: by default, the cores that this process may use.
    allow_read, allow_write: the folders where the model's ops may do that. Otherwise they read only in the model's
        own folder, and write nowhere.
    trust_ir: whether MLIR text below the tf dialect may run, as a program would.
    cache: False for no cache of compiled models, or the folder to keep it in.
    progress: is told of each stage as it begins.
    """
    selection = Selection.of(
        inputs=inputs, outputs=outputs, signature=signature, tags=tags, shapes=shapes, constants=constants, init=init,
        weights=weights, custom_objects=custom_objects,
    )  # fmt: skip
    options = Options.of(
        target=target, arch=arch, tf32=tf32, threads=threads, amp=amp, numerics=numerics, passes=passes,
        py_funcs=py_funcs, trust_ir=trust_ir, allow_read=allow_read, allow_write=allow_write,
    ).with_defaults()  # fmt: skip
    files, tuning = options.file_access(source), Tuning.of(tune, tune_inputs, target)
    if amp is not None:
        from graphkiln._amp import warn_if_no_faster

        warn_if_no_faster(options)

    def build(
        entry: CacheEntry | None = None, progress: Callable[[str], None] | None = None, tuning: Tuning | None = None
    ) -> Model:
        open_backend(options)  # ahead of the slow imports, during which it can prepare itself
        from graphkiln._build import build_model  # only now, since a model from the cache needs no compiler

        model = build_model(
            source, selection, options, Watcher(progress), files=files, entry=entry, tuning=tuning, hints=True
        )
        if winners and tuning:
            winners.keep(tuning)
        return model

    entry = CacheEntry.of(source, selection, options, cache)
    if winners := Winners(entry, options.threads) if entry and target == "cpu" else None:
        options = replace(options, tuned=winners.tuned)
        tuning = None if tuning and winners.answer(tuning) else tuning
    if batching is not None:  # the proof needs the IR, which the cache does not keep
        from graphkiln._batching import BatchedModel, checked_batching

        if options.passes.keys() - {"tf"}:
            raise InvalidArgumentError("batching is proved safe on the tf dialect, so passes must be on that level")
        batching = checked_batching(batching)
        return BatchedModel(build(None, progress, tuning), batching)
    return (entry and not tuning and entry.load(options, files, build)) or build(entry, progress, tuning)
