"""`graphkiln.compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphkiln._cache import CacheEntry
from graphkiln._model import Model
from graphkiln.frontend.names import is_several
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.files.access import FileAccess, Folders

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
    target: str = "cpu",
    amp: object = None,
    numerics: str | None = None,
    batching: Batching | None = None,
    py_funcs: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
    progress: Callable[[str], None] | None = None,
) -> Model:
    """Compile a TensorFlow model. Unknown extents stay symbolic, so one compilation serves every size.

    source: a path (.pb, .pbtxt, .meta, .mlir, a SavedModel's folder), a file's bytes, a GraphDef, or anything
        with `as_graph_def()`.
    inputs, outputs: tensor names or signature keys. They are found when left out.
    signature, tags: choose from a SavedModel; by default "serving_default" and ["serve"].
    shapes: replaces the shapes of inputs, with None for an unknown extent.
    constants: pins placeholders to values.
    init: the nodes to run once, before the first call.
    target: "cpu", "cuda", "ptx-sim" to simulate the GPU's code, or "reference" to evaluate in NumPy.
    amp: "float16", "bfloat16" or a `graphkiln.Amp`, to run in 16 bits where that is safe.
    numerics: "strict" turns off every rewrite that changes rounding, such as Winograd's convolution.
    batching: a `graphkiln.Batching`, to gather concurrent calls into batches where that is proved safe.
    py_funcs: Python functions, by a PyFunc's token or by a custom op's type.
    threads: by default, the cores that this process may use.
    allow_read, allow_write: the folders where the model's ops may do that. Otherwise they read only in the model's
        own folder, and write nowhere.
    progress: is told of each stage as it begins.
    """
    files = FileAccess.for_model(source, allow_read, allow_write)
    selection = {
        "inputs": _reusable(inputs),
        "outputs": _reusable(outputs),
        "signature": signature,
        "tags": _reusable(tags),
        "shapes": _copied(shapes, "shapes"),
        "constants": _copied(constants, "constants"),
        "init": init,
    }

    def build(entry: CacheEntry | None, progress: Callable[[str], None] | None) -> Model:
        from graphkiln import _build, _driver  # only now, since a model from the cache needs no compiler

        driver = _driver.Driver.from_options(target, amp, py_funcs, threads, files=files, numerics=numerics)
        return _build.compile_with(driver, source, progress, entry, **selection)

    is_plain = target == "cpu" and init is None and py_funcs is None
    precision = None
    if amp is not None:
        from graphkiln import _amp

        amp = mixed = _amp.as_amp(amp)
        _amp.warn_if_no_faster(mixed, target)
        precision = _amp.cache_facts(mixed)
    if batching is not None:  # the proof needs the IR, which the cache does not keep
        from graphkiln._batching import BatchedModel, checked_batching

        batching = checked_batching(batching)
        return BatchedModel(build(None, progress), batching)
    how = {"amp": precision, "numerics": numerics, "threads": threads}
    entry = CacheEntry.of(source, selection | how) if is_plain else None
    return (entry and entry.load(threads, files, lambda: build(None, None))) or build(entry, progress)


def _reusable(names: Any) -> Any:
    return list(names) if is_several(names) else names


def _copied(by_name: Mapping[str, Any] | None, option: str) -> dict[str, Any] | None:
    if not isinstance(by_name, Mapping | None):
        raise InvalidArgumentError(f"{option} must be a dict by input name, got {by_name!r}")
    return None if by_name is None else dict(by_name)
