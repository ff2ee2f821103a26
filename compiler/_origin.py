"""What a compiled model keeps of its source, to show its stages and to be saved."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkiln._driver import Compiler
from graphkiln.backends.backend import Compiled
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.frontend.saved import CONSTANTS, Saved, SavedPort, SavedVariable
from graphkiln.frontend.selection import LoadedModel
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import (
    DataLossError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.text.side_file import SideFileWriter
from graphkiln.ir.types import dtype_of, fits
from graphkiln.passes.tf.state.freeze_tables import freeze_tables
from graphkiln.passes.tf.state.freeze_trees import freeze_trees
from graphkiln.passes.tf.state.freeze_variables import (
    distrust_shapes,
    freeze_variables,
    handles_by_variable,
    is_read_only,
)
from graphkiln.runtime.locks import COMPILING
from graphkiln.runtime.state.variables import VariableStore

_LARGEST_CONSTANT_IN_TEXT = 64


@dataclass
class Settling:
    """Binds a model's state: runs its `init`, and freezes what it never writes, since nothing else can reach that."""

    saved: Saved | None
    compiler: Compiler
    has_own_init: bool = False
    """The user's own init nodes may draw random numbers or call Python, so they never run a second time."""
    frozen: dict[VariableKey, Array] = field(default_factory=dict)
    """Those that `init` would not give again."""
    files_read: set[str] = field(default_factory=set)
    settled: Module | None = None
    """A copy of the outcome, if `init` must not run again."""

    def __call__(self, module: Module) -> None:
        resources, saved = self.compiler.resources, self.saved
        store, files, self.saved = resources.variables, resources.files, None
        files.embedded, files.names_read = saved.files if saved else {}, self.files_read
        self.compiler.initialize(module)
        files.names_read = None
        if saved and saved.variables:
            _restore(module, store, saved.variables)
        freeze_tables(module, resources)
        freeze_trees(module, resources)
        handles = handles_by_variable(module)
        constant = (key for key, ops in handles.items() if is_read_only(ops) and key not in store.captured)
        frozen = {key: value for key in constant if (value := store.read(key).value) is not None}
        distrust_shapes(handles, store.reshaped)
        freeze_variables(handles, frozen)
        if handles:
            store.keep_only(handles_by_variable(module).keys() | store.captured)
        self.frozen = frozen if self.has_own_init or (saved and saved.variables) else {}
        self.settled = module.clone() if self.has_own_init else None


def _restore(module: Module, store: VariableStore, variables: Iterable[SavedVariable]) -> None:
    handles = handles_by_variable(module)
    for container, name, is_ref, value in variables:
        key = VariableKey(container, name, is_ref)
        for handle in handles.get(key, ()):
            if dtype_of(value.dtype) != handle.attrs["dtype"].plain:
                raise DataLossError(f"the saved value of the variable '{name}' is not of its type", handle.location)
            if (declared := handle.attrs["shape"].dims) is not None and not fits(value.shape, declared):
                store.mark_reshaped(key)
        store.write({key: value.copy()})


@dataclass
class Source:
    """The `Origin` of a model that was compiled in this process."""

    imported: Callable[[], LoadedModel]
    """Gives a new copy, after `Compiler.rewrite`."""
    compiler: Compiler
    executable: Compiled
    settling: Settling

    @property
    def options(self) -> dict[str, Any]:
        compiler = self.compiler
        return compiler.options.for_loading(compiler.resources.files) | {"py_funcs": compiler.py_funcs}

    def prepared(self) -> Module:
        with COMPILING:
            if self.settling.settled is not None:
                return self.settling.settled.clone()
            loaded, compiler = self.imported(), self.compiler.apart()
            compiler.prepare(loaded.module, Settling(loaded.saved, compiler))
            return loaded.module

    def text(self, stage: str) -> str:
        return self.compiler.text(stage, self.prepared, self.executable)

    def saved(self) -> Saved:
        if levels := self.compiler.options.passes.keys() - {"tf"}:
            raise UnimplementedError(f"a saved model is of the tf dialect, and would lose the passes on {min(levels)}")
        with COMPILING:
            loaded, constants = self.imported(), io.BytesIO()
            self.compiler.record_tuned(loaded.module)
            side_file = SideFileWriter(CONSTANTS, constants)
            text = print_module(
                loaded.module, locations=True, elide_above=_LARGEST_CONSTANT_IN_TEXT, side_file=side_file
            )
        variables = self.settling.frozen | self.compiler.resources.variables.values()
        return Saved(
            text,
            np.frombuffer(constants.getbuffer(), np.uint8),
            tuple(SavedPort(port.name, port.tensor) for port in loaded.inputs),
            tuple(SavedPort(port.name, port.tensor) for port in loaded.outputs),
            tuple(SavedVariable(*key, value) for key, value in variables.items()),
            self._files(loaded.module),
        )

    def _files(self, module: Module) -> dict[str, bytes]:
        """Those that `init` read, and the assets that a call may read."""
        access = self.compiler.resources.files
        files = {name: access.read(name) for name in sorted(self.settling.files_read)}
        for name in set(_asset_names(module)) - files.keys():
            with contextlib.suppress(NotFoundError, PermissionDeniedError):  # a call could not read it either
                files[name] = access.read(name)
        return dict(sorted(files.items()))


def _asset_names(module: Module) -> Iterator[str]:
    for op in module.walk():
        value = op.attrs.get("value")
        is_text = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0
        if (
            is_text
            and isinstance(name := np.asarray(value).item(), bytes)
            and re.fullmatch(rb"(?:[A-Za-z]:)?[/\\][^\0]*[/\\]assets[/\\][^\0]+", name)
        ):
            yield os.fsdecode(name)
