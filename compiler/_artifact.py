"""`Model.save` and `graphkiln.load`."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from graphkiln._cache_key import source_digest
from graphkiln._formats.drafts import replacing
from graphkiln._model import Model
from graphkiln._stored import Deferred, revive, stored_form
from graphkiln._version import VERSION
from graphkiln.backends.cpu.isa import host_isa
from graphkiln.frontend.saved import ENTRY, Saved
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.cores import checked_threads
from graphkiln.runtime.files.access import FileAccess, Folders, reporting
from graphkiln.runtime.native.container import Container, write_container

if TYPE_CHECKING:
    from graphkiln._batching import BatchedModel, Batching


def _runs_on(machine: str) -> str:
    """Machine code is used only where all of this is the same. The layout of a program is not a stable format."""
    return f"graphkiln {VERSION} {source_digest()} {machine}"


def save(model: Model, file: str | os.PathLike[str] | BinaryIO) -> None:
    contents: dict[str, Any] = {ENTRY: model._origin.saved().as_entry()}
    if stored := stored_form(model._executable, model._ports, model._output_ports):
        contents |= {"runs_on": _runs_on(stored["program"].machine), "compiled": stored}
    if model.batching is not None:
        contents |= cast("BatchedModel", model)._batching_entries()
    if isinstance(file, str | os.PathLike):
        with reporting(str(file)), replacing(os.path.expanduser(file)) as stream:
            write_container(stream, contents)
    elif hasattr(file, "write"):
        write_container(file, contents)
    else:
        raise InvalidArgumentError(f"save takes a path or a binary stream, got {type(file).__name__}")


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    target: str = "cpu",
    batching: Batching | None = None,
    py_funcs: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
) -> Model:
    """The model in a .kiln file, or in its bytes. The options are those of `graphkiln.compile`.

    This runs the file's machine code, so trust it as you would a program. `graphkiln.compile` reads only its IR, and
    so does this on another processor or release. A model that was saved with `batching` keeps it, unless it is given.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        container = Container.read(io.BytesIO(source), "<bytes>")
    elif isinstance(source, str | os.PathLike):
        source = Path(os.path.expanduser(source))
        with reporting(str(source)), open(source, "rb") as stream:
            container = Container.map(stream, str(source))
    else:
        raise InvalidArgumentError(f"load takes a path or bytes, got {type(source).__name__}")
    saved, label = Saved.of(container), container.label
    files, threads = FileAccess.for_model(source, allow_read, allow_write), checked_threads(threads)

    def compile_again() -> Model:
        from graphkiln import _build, _driver
        from graphkiln.frontend.files import of_saved

        driver = _driver.Driver.from_options(target, None, py_funcs, threads, files=files)
        return _build.compile_with(driver, of_saved(saved, label), None, None)

    def revived() -> Model:
        files.embedded = saved.files
        origin = Deferred(compile_again, {"threads": threads, **files.options}, saved)
        return revive(container.code("compiled"), threads, files, origin)

    has_code = target == "cpu" and container.data("runs_on") == _runs_on(str(host_isa().machine))
    if batching is None and container.data("batching") is None:
        return revived() if has_code else compile_again()
    from graphkiln._batching import BatchedModel, as_saved, checked_batching

    saved_batching, rows = as_saved(container)
    batching = checked_batching(saved_batching if batching is None else batching)
    if has_code and rows is not None:
        return BatchedModel(revived(), batching, rows)
    return BatchedModel(compile_again(), batching)


def unpickle(content: bytes, options: dict[str, Any]) -> Model:
    return load(content, **options)
