"""`graphkiln.compile`."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln._driver import COMPILING, Driver, lower
from graphkiln._model import Model
from graphkiln.frontend.files import read_model
from graphkiln.frontend.load import LoadedModel, load_model
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from graphkiln.ir.location import Location
from graphkiln.ir.printer import print_module
from graphkiln.passes.freeze_variables import distrust_shapes, freeze_variables, handles_by_variable, is_read_only
from graphkiln.runtime.executable import Executable
from graphkiln.runtime.resources import Resources

_BACKEND_STAGES = ("loop", "llvm", "asm")
_LARGEST_KEPT_BYTES = 16 << 20
"""A model with more weights than this reads its file again for `ir()`, rather than keep them unpacked too."""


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
    batching: object = None,
    py_funcs: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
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
    target: "cpu", or "reference" to evaluate in NumPy.
    py_funcs: Python functions, by a PyFunc's token or by a custom op's type.
    threads: by default, the cores that this process may use.
    progress: is told of each stage as it begins.
    """
    driver = Driver.from_options(target, amp, batching, py_funcs, threads)
    selection = {
        "inputs": _reusable(inputs),
        "outputs": _reusable(outputs),
        "signature": signature,
        "tags": _reusable(tags),
        "shapes": _copied(shapes, "shapes"),
        "constants": _copied(constants, "constants"),
        "init": init,
    }
    return compile_with(driver, source, progress, **selection)


def compile_with(driver: Driver, source: Any, progress: Callable[[str], None] | None, **selection: Any) -> Model:
    """`selection` is what `load_model` takes."""
    load: Callable[[Any], LoadedModel] = functools.partial(load_model, **selection)
    if progress is not None:
        progress("reading the model")
    file = read_model(source)
    path = file.path.absolute() if file.path and file.path.is_file() else None  # a pipe cannot be read twice
    stamp = _stamp(path) if path else None
    with COMPILING:
        loaded = load(file)
    del file  # the parsed message is a copy of the weights
    module = loaded.module
    _prepare(module, driver, source)
    is_large = _weight_bytes(module) > _LARGEST_KEPT_BYTES
    if is_large:  # dead IR is full of cycles, and the collector does not know what its arrays weigh
        gc.collect()
    # The user's own init nodes may draw random numbers or call Python, so they never run a second time.
    if path is None or stamp is None or selection.get("init") or not is_large:
        recall = module.clone().clone
    else:
        recall = functools.partial(_read_again, path, stamp, load, driver)
    compiled = driver.build(module, progress)
    results = [replace(port, type=type_) for port, type_ in zip(loaded.outputs, compiled.result_types)]
    text_of = functools.partial(_text, recall, compiled.executable, driver.target)
    return Model(compiled.executable, loaded.inputs, results, text_of)


def compile_profiled(
    source: Any,
    *,
    target: str = "cpu",
    amp: object = None,
    threads: int | None = None,
    progress: Callable[[str], None] | None = None,
    **selection: Any,
) -> tuple[Model, Callable[[], list[tuple[str, Location, int]]]]:
    """A model whose kernels count their clock cycles, and a function that gives the counts so far."""
    driver = replace(Driver.from_options(target, amp, None, None, threads), profile=True)
    if target != "cpu":
        raise InvalidArgumentError(f"the target '{target}' has no kernels to profile")
    model = compile_with(driver, source, progress, **selection)
    executable: Any = model._executable
    return model, executable.kernel_cycles


def _reusable(names: Any) -> Any:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else names


def _copied(by_name: Mapping[str, Any] | None, option: str) -> dict[str, Any] | None:
    if not isinstance(by_name, Mapping | None):
        raise InvalidArgumentError(f"{option} must be a dict by input name, got {by_name!r}")
    return None if by_name is None else dict(by_name)


def _prepare(module: Module, driver: Driver, source: object) -> None:
    """Only the model can reach its variables, so once `init` has run, those that it does not write are constants."""
    driver.prepare(module, source)
    driver.initialize(module)
    store = driver.resources.variables
    handles = handles_by_variable(module)
    values = {key: store.read(key).value for key, ops in handles.items() if is_read_only(ops)}
    distrust_shapes(handles, store.reshaped)
    freeze_variables(handles, {key: value for key, value in values.items() if value is not None})
    if handles:
        store.keep_only(handles_by_variable(module))


def _weight_bytes(module: Module) -> int:
    return sum(value.nbytes for op in module.walk() if isinstance(value := op.attrs.get("value"), np.ndarray))


def _stamp(path: Path) -> object:
    """Changes if the file does, or a checkpoint that belongs to it."""
    try:
        files = [path, *path.parent.glob("variables/*")]
        files += [file for file in path.parent.iterdir() if file.suffix == ".index" or ".data-" in file.name]
        return {file.name: (status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]}
    except OSError:
        return None


def _read_again(path: Path, stamp: object, load: Callable[[Path], LoadedModel], driver: Driver) -> Module:
    if _stamp(path) != stamp:
        raise FailedPreconditionError(f"{path} has changed since it was compiled, so its IR cannot be shown")
    module = load(path).module
    _prepare(module, replace(driver, resources=Resources()), None)
    return module


def _text(recall: Callable[[], Module], executable: Executable, target: str, stage: str) -> str:
    if stage in ("tf", "prim"):
        with COMPILING:
            module = recall()
            if stage == "prim":
                lower(module)
            return print_module(module)
    if stage == "ptx":
        raise UnimplementedError("a model has no PTX unless its target is a GPU, which is not supported yet")
    if stage not in _BACKEND_STAGES:
        known = ", ".join(("tf", "prim", *_BACKEND_STAGES))
        raise InvalidArgumentError(f"there is no stage {stage!r}; the stages are {known}")
    text: Callable[[str], str] | None = getattr(executable, "text", None)
    if text is None:
        raise InvalidArgumentError(f"the target '{target}' stops at prim, so it has no stage '{stage}'")
    return text(stage)
