"""Runs the functions of one loaded model over shared variables and tables.

Until something may have changed those, each function is a `gk.Model` of its own, which the cache keeps and a trace can
take in. From then on, all run in one session.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk
from graphkiln._formats.schema import Proto
from graphkiln._session import _is_tensor
from graphkiln._spec import FileMissing, TensorSpec, element_type
from graphkiln._tracing.callees.models import call_model
from graphkiln._tracing.callees.python import call_numpy
from graphkiln._tracing.dispatch import as_tensor
from graphkiln._tracing.eager_tensor import EagerTensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.scopes import setting, state
from graphkiln.frontend.names import canonical_name
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import select_graph
from graphkiln.frontend.tensorflow.object_graph import add_calls
from graphkiln.ir.errors import NotFoundError
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.variables import VariableStore
from graphkiln.tf import _config
from graphkiln.tf._effects import READ_ONLY, effects_between


def read_saved_model(path: Any, tags: Any) -> tuple[TensorFlowFile, Proto]:
    try:
        file = read_model(Path(path))
    except NotFoundError as error:
        raise FileMissing(error.reason) from None
    if not isinstance(file, TensorFlowFile) or file.kind != SAVED_MODEL:
        raise misuse(f"{file.label}: expected a SavedModel's folder, but this is a {file.format}; gk.compile reads it")
    return file, select_graph(file, tags)[1]


class Program:
    def __init__(self, file: TensorFlowFile, meta: Proto, source: Callable[[], Any], **options: Any) -> None:
        """`source` gives `file` in a form that the cache can identify. `meta` is None for a GraphDef."""
        self.meta, self._file, self._source = meta, file, source
        self._options = _config.defaults | options
        self._session: gk.Session | None = None
        self._lock = freed_in_child(threading.RLock())
        self._has_changed = self._is_in_a_trace = False

    def session(self) -> gk.Session:
        with self._lock:
            if self._session is None:
                source = self._source()
                file = replace(self._file, path=source) if isinstance(source, Path) else self._file
                self._session = gk.Session(file, **self._options)
            return self._session

    def variables(self, *, to_write: bool = False) -> VariableStore:
        if to_write and not self._has_changed:
            self._has_changed = True
            if self._is_in_a_trace:
                warnings.warn("a tf.function that has traced this model keeps its variables as they were", stacklevel=3)
        return self.session()._compiler.resources.variables


class Call:
    """One function of a program. The specs are named after the graph's tensors; `target` is a node to run as well."""

    def __init__(
        self, program: Program, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], target: str | None = None
    ) -> None:
        self._program, self._inputs, self._outputs = program, inputs, outputs
        self._feeds, self._fetches = ([spec.name or "" for spec in side] for side in (inputs, outputs))
        self._fetches += [target] if target else []
        self._shapes = {canonical_name(name): spec.shape for name, spec in zip(self._feeds, inputs)}
        self._is_read_only: bool | None = None
        self._model: gk.Model | None = None
        self._source: Any = None

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        program, is_traced = self._program, state.trace is not None
        if self._is_read_only is None or (is_traced and not program._has_changed):
            self._prepare()
        if (model := self._model) is None or program._has_changed:
            if not is_traced:
                return [x.view(EagerTensor) for x in self._in_session(*values)]
            return call_numpy(self._in_session, self._traced(values), self._outputs, "model")
        if is_traced:
            program._is_in_a_trace = True
            return call_model(model, list(dict(zip(self._feeds, self._traced(values))).values())) or []
        feeds = {name: np.asarray(x) if type(x) is EagerTensor else x for name, x in zip(self._feeds, values)}
        return [x.view(EagerTensor) for x in model.run(feeds)]

    def _prepare(self) -> None:
        """A trace reads the model's files again, so they must still be where they were."""
        program = self._program
        with program._lock, setting(trace=None):
            if program.meta is not None:
                add_calls(program.meta, self._fetches)
            graph = GraphIndex(program._file.content if program.meta is None else program.meta.graph_def)
            effects = effects_between(graph, self._feeds, self._fetches)
            is_read_only = effects in READ_ONLY and all(map(_is_tensor, self._fetches))
            if is_read_only and not program._has_changed:
                source = program._source()
                if self._model is None or source != self._source:
                    feeds = list(dict.fromkeys(self._feeds))
                    self._model = gk.compile(source, feeds, self._fetches, shapes=self._shapes, **program._options)
                    self._model._call = self._model._executable.run  # without hints at options that TensorFlow lacks
                    self._source = source
            self._is_read_only = is_read_only

    def _traced(self, values: Sequence[Any]) -> list[Any]:
        return [as_tensor(x, element_type(spec.dtype)) for x, spec in zip(values, self._inputs)]

    def _in_session(self, *values: Any) -> list[Any]:
        self._program.variables(to_write=not self._is_read_only)
        session, self._model = self._program.session(), None
        session._shapes |= self._shapes
        results = session.run(self._fetches, dict(zip(self._feeds, values)))
        return [np.asarray(x, spec.dtype) for x, spec in zip(results, self._outputs)]
