"""`graphkiln.load`."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphkiln._model import Model
from graphkiln._options import Options
from graphkiln._storage.release import runs_on
from graphkiln._storage.stored import Deferred, machine_wanted, revive
from graphkiln.frontend.saved import Saved
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.files.access import Folders, reporting
from graphkiln.runtime.native.container import Container, not_kiln

if TYPE_CHECKING:
    from graphkiln._batching import Batching


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    target: str = "cpu",
    arch: str | None = None,
    tf32: bool | None = None,
    batching: Batching | None = None,
    py_funcs: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    allow_read: Folders = None,
    allow_write: Folders = None,
) -> Model:
    """The model in a .kiln file, or in its bytes. The options are those of `graphkiln.compile`.

    This runs the file's machine code or PTX, so trust it as you would a program. `graphkiln.compile` reads only its
    IR, and so does this where that code cannot run. A model saved with `batching` keeps it, unless it is given.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        container = Container.read(io.BytesIO(source), "<bytes>")
    elif isinstance(source, str | os.PathLike):
        source = Path(os.path.expanduser(source))
        if source.is_dir():
            raise not_kiln(str(source))
        with reporting(str(source)), open(source, "rb") as stream:
            container = Container.map(stream, str(source))
    else:
        raise InvalidArgumentError(
            f"load takes a path or bytes, got {type(source).__name__}; graphkiln.compile takes graphs and live models"
        )
    saved, label = Saved.of(container), container.label
    options = Options.of(
        target=target, arch=arch, tf32=tf32, py_funcs=py_funcs, threads=threads, allow_read=allow_read,
        allow_write=allow_write,
    ).with_defaults()  # fmt: skip
    files = options.file_access(source)

    def compile_again() -> Model:
        from graphkiln._build import build_model
        from graphkiln.frontend.mlir.file import MlirFile
        from graphkiln.frontend.selection import Selection

        return build_model(MlirFile(label, None, saved.text, saved), Selection(), options, files=files)

    def revived() -> Model | None:
        if container.data("runs_on") != runs_on(machine_wanted(options)):
            return None
        files.embedded = saved.files
        parts = revive(container, options, files)
        return parts and Model(*parts, Deferred(compile_again, options, files, saved))

    if batching is None and container.data("batching") is None:
        return revived() or compile_again()
    from graphkiln._batching import BatchedModel, as_saved, checked_batching

    saved_batching, rows = as_saved(container)
    batching = checked_batching(saved_batching if batching is None else batching)
    if rows is not None and (model := revived()):
        return BatchedModel(model, batching, rows)
    return BatchedModel(compile_again(), batching)


def unpickle(content: bytes, options: dict[str, Any]) -> Model:
    """Stored pickles name this function."""
    return load(content, **options)
