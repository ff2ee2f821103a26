"""Writes a .kiln file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from graphkiln._formats.drafts import replacing
from graphkiln._storage.release import runs_on
from graphkiln._storage.stored import machine_of, stored_form
from graphkiln.frontend.saved import ENTRY
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.native.container import write_container

if TYPE_CHECKING:
    from graphkiln._batching import BatchedModel
    from graphkiln._model import Model


def save(model: Model, file: str | os.PathLike[str] | BinaryIO) -> None:
    contents: dict[str, Any] = {ENTRY: model._origin.saved().as_entry()}
    if stored := stored_form(model._executable, model._ports, model._output_ports):
        contents |= {"runs_on": runs_on(machine_of(stored)), "compiled": stored}
    if model.batching is not None:
        contents |= cast("BatchedModel", model)._batching_entries()
    if isinstance(file, str | os.PathLike):
        with reporting(str(file)), replacing(os.path.expanduser(file)) as stream:
            write_container(stream, contents)
    elif hasattr(file, "write"):
        write_container(file, contents)
    else:
        raise InvalidArgumentError(f"save takes a path or a binary stream, got {type(file).__name__}")
