"""What a compiled model keeps of its source, to show its stages and to be saved."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphkiln._driver import COMPILING, GPU_TARGETS, Driver, compilation, lower, weight_bytes
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.frontend.load import LoadedModel
from graphkiln.frontend.saved import CONSTANTS, Saved, SavedPort, SavedVariable
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError, PermissionDeniedError
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.text.side_file import SideFileWriter
from graphkiln.ir.types import dtype_of, fits
from graphkiln.passes.tf.state.freeze_tables import freeze_tables
from graphkiln.passes.tf.state.freeze_variables import (
    distrust_shapes,
    freeze_variables,
    handles_by_variable,
    is_read_only,
)
from graphkiln.runtime.executable import Executable
from graphkiln.runtime.state.resources import Resources
from graphkiln.runtime.state.variables import VariableStore

_GPU_STAGES = ("ptx", "plan")
_BACKEND_STAGES = ("loop", "llvm", "asm", *_GPU_STAGES)
_LARGEST_CONSTANT_IN_TEXT = 64


@dataclass
class Initialized:
    """What running a module's `init` came to."""

    frozen: dict[VariableKey, Array]
    files_read: set[str]


def settle(loaded: LoadedModel, driver: Driver, source: object) -> Initialized:
    """Prepare the module and run its `init`. Only the model can reach its state, so what it never writes is frozen."""
    module, store, files = loaded.module, driver.resources.variables, driver.resources.files
    driver.prepare(module, source)
    files.embedded = loaded.saved.files if loaded.saved else {}
    files.names_read = files_read = set[str]()
    driver.initialize(module)
    files.names_read = None
    if loaded.saved and loaded.saved.variables:
        _restore(module, store, loaded.saved.variables)
    freeze_tables(module, driver.resources)
    handles = handles_by_variable(module)
    constant = (key for key, ops in handles.items() if is_read_only(ops) and key not in store.captured)
    frozen = {key: value for key in constant if (value := store.read(key).value) is not None}
    distrust_shapes(handles, store.reshaped)
    freeze_variables(handles, frozen)
    if handles:
        store.keep_only(handles_by_variable(module).keys() | store.captured)
    return Initialized(frozen, files_read)


def _restore(module: Module, store: VariableStore, variables: Iterable[SavedVariable]) -> None:
    handles = handles_by_variable(module)
    for container, name, is_ref, value in variables:
        key = VariableKey(container, name, is_ref)
        for handle in handles.get(key, ()):
            if dtype_of(value.dtype) != handle.attrs["dtype"]:
                raise DataLossError(f"the saved value of the variable '{name}' is not of its type", handle.location)
            if (declared := handle.attrs["shape"].dims) is not None and not fits(value.shape, declared):
                store.mark_reshaped(key)
        store.write({key: value.copy()})


@dataclass
class Source:
    """The `Origin` of a model that was compiled in this process."""

    imported: Callable[[], LoadedModel]
    """Gives a new copy, after mixed precision."""
    driver: Driver
    executable: Executable
    initialized: Initialized
    """It has the frozen variables only if `imported` would not give them again."""
    settled: Module | None
    """Kept if `init` must not run again."""

    @property
    def options(self) -> dict[str, Any]:
        driver = self.driver
        chosen = {"target": driver.target, "py_funcs": driver.py_funcs, "threads": driver.threads}
        return chosen | driver.resources.files.options

    def prepared(self) -> Module:
        with COMPILING:
            if self.settled is not None:
                return self.settled.clone()
            loaded = self.imported()
            settle(loaded, replace(self.driver, resources=Resources(self.driver.resources.files)), None)
            return loaded.module

    def text(self, stage: str) -> str:
        return stage_text(self.prepared, self.executable, self.driver.target, stage)

    def saved(self) -> Saved:
        with COMPILING:
            loaded, constants = self.imported(), io.BytesIO()
            self.driver.record_numerics(loaded.module)
            side_file = SideFileWriter(CONSTANTS, constants)
            text = print_module(
                loaded.module, locations=True, elide_above=_LARGEST_CONSTANT_IN_TEXT, side_file=side_file
            )
        variables = self.initialized.frozen | self.driver.resources.variables.values()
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
        access = self.driver.resources.files
        files = {name: access.read(name) for name in sorted(self.initialized.files_read)}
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
            and re.fullmatch(rb"/[^\0]*/assets/[^\0]+", name)
        ):
            yield os.fsdecode(name)


def stage_text(prepared: Callable[[], Module], executable: Executable | None, target: str, stage: str) -> str:
    if stage in ("tf", "prim"):
        module = prepared()
        with compilation(weight_bytes(module)):
            if stage == "prim":
                lower(module)
            return print_module(module)
    if stage in _GPU_STAGES and target not in GPU_TARGETS:
        raise InvalidArgumentError(f"the target '{target}' has no stage '{stage}'; compile for 'cuda' or 'ptx-sim'")
    if stage not in _BACKEND_STAGES:
        known = ", ".join(("tf", "prim", *_BACKEND_STAGES))
        raise InvalidArgumentError(f"there is no stage {stage!r}; the stages are {known}")
    text: Callable[[str], str] | None = getattr(executable, "text", None)
    if text is None:
        raise InvalidArgumentError(f"the target '{target}' stops at prim, so it has no stage '{stage}'")
    return text(stage)
