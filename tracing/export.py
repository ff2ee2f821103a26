"""`graphkiln.export_graph_def` and `export_saved_model`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from google.protobuf import text_format

from graphkiln._spec import type_of
from graphkiln._tracing import nest
from graphkiln._tracing.callees.traced import HANDLE, Traced, as_traced
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.program import as_module, freeze_read_only
from graphkiln._tracing.running.resources import VARIABLES
from graphkiln._tracing.table import Table
from graphkiln._tracing.trace import Tensor, Trace
from graphkiln._tracing.variable import Variable
from graphkiln.compat import _horizon
from graphkiln.dialects.gk import CUSTOM_GRADIENT, GRADIENTS, MAP, WATCH
from graphkiln.dialects.tf.graph import ENTRY_FUNCTION
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.frontend.export import graph_def as exporter
from graphkiln.frontend.export.saved_model import (
    PREDICT,
    ExportedVariable,
    SavedCall,
    SavedGraph,
    SavedSignature,
    holds_model,
    write_saved_model,
)
from graphkiln.frontend.export.tables import ExportedTable, add_table_initializer
from graphkiln.ir.core import Module
from graphkiln.ir.errors import AlreadyExistsError, UnimplementedError
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.references import remove_unused_functions
from graphkiln.passes.tf.state.freeze_variables import freeze_variables, handles_by_variable, is_read_only
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.locks import COMPILING

if TYPE_CHECKING:
    from graphkiln._tracing.concrete import ConcreteFunction


class Call(NamedTuple):
    """A function of a signature, with the names of its flat inputs and outputs."""

    function: ConcreteFunction
    inputs: Sequence[str]
    outputs: Sequence[str]


class Signature(NamedTuple):
    """As a `SavedSignature`, of traced functions."""

    calls: Sequence[Call]
    outputs: Sequence[str]
    method: str = PREDICT
    train_op: str | None = None


class MetaGraph(NamedTuple):
    tags: Sequence[str]
    signatures: Mapping[str, Signature]
    step: Variable | None = None


def _concrete(function: Any) -> ConcreteFunction:
    if isinstance(getattr(function, "_traced", None), Traced):
        return cast("ConcreteFunction", function)
    if not hasattr(function, "get_concrete_function"):
        raise misuse(f"only a gk.function or a concrete function can be exported, got {type(function).__name__}")
    if function.input_signature is None and function._parameters.is_needy:
        raise misuse(f"{function.__name__} has no input_signature; export its get_concrete_function(...) instead")
    found: ConcreteFunction = function.get_concrete_function()
    return found


def _as_tensorflow(function: ConcreteFunction) -> Module:
    """A module of TensorFlow's ops alone. Its variables' handles are at the top of `main`."""
    for tensor in (x for x in function._traced.captures if isinstance(x, Tensor)):
        raise misuse(
            f"{function.name} uses a tensor of the trace of '{tensor._trace.name}', so it cannot be exported alone"
        )
    module = as_module(function._traced)
    remove_unused_functions(module)
    for op in module.walk():
        if "PyFunc" in op.name:
            raise UnimplementedError("a call to Python cannot be exported: a graph holds no Python code", op.location)
    if any(op.kind in (GRADIENTS, MAP) for op in module.walk()):
        run_passes(module, "tf-export-transforms")
    for op in [op for op in module.walk() if op.kind in (WATCH, CUSTOM_GRADIENT)]:
        op.replace_with(op.operands[: len(op.results)])
    remove_unused_functions(module)
    run_passes(module, "use-older-ops{{horizon={}-{}-{}}}".format(*min(function._horizon, _horizon())))
    return module


def frozen_module(function: ConcreteFunction) -> Module:
    """A model of its own, in which weights are constants. `init` gives the rest of its state the values of now."""
    with COMPILING:
        module = _as_tensorflow(function)
        run_passes(module, "inline,resolve-handles")
        freeze_read_only(module)
        names = {op.attrs.get("shared_name") for op in module.walk()}
        resources = (x for x in function._traced.captures if not isinstance(x, Tensor))
        if kept := [x for x in resources if x._handle_op().attrs["shared_name"] in names]:
            module.functions["init"] = init = as_module(_initializer_of(kept)).main
            init.name = "init"
    return module


def _initializer_of(resources: Sequence[Any]) -> Traced:
    with (trace := Trace("init")).active():
        for resource in resources:
            resource._initialize()
        return trace.finish([])


def _tables_of(functions: Iterable[ConcreteFunction]) -> list[ExportedTable]:
    tables = {x.name: x for function in functions for x in function._traced.captures if isinstance(x, Table)}
    return [ExportedTable(table._handle_op().attrs, table.keys, table.values) for table in tables.values()]


def export_graph_def(function: Any, path: str | os.PathLike[str] | None = None) -> Any:
    """A GraphDef of a concrete function, with its variables' values as constants. Also written to `path`, if given.

    The nodes of its inputs and outputs have the names in `function.inputs` and `outputs`. A `.pbtxt` path gets text.
    If it looks tokens up in a Keras layer's vocabulary, the node `init_all_tables` must be run first.
    """
    concrete = _concrete(function)
    with COMPILING:
        module = _as_tensorflow(concrete)
        run_passes(module, "inline,resolve-handles")
        handles = handles_by_variable(module)
        if written := [v.name for v in concrete.variables if not is_read_only(handles.get(v._key, ()))]:
            raise misuse(
                f"{concrete.name} assigns to the variable '{written[0]}', or passes it to an op that may, which a "
                "GraphDef cannot hold; use gk.export_saved_model"
            )
        freeze_variables(handles, {key: value for key in handles if (value := VARIABLES.read(key).value) is not None})
        names = {role: ",".join(f"{spec.name}:0" for spec in getattr(concrete, role)) for role in ("inputs", "outputs")}
        module.main.attrs[ENTRY_FUNCTION] = names
        graph_def = exporter.export_graph_def(module, strip_defaults=True)
        if tables := _tables_of([concrete]):
            add_table_initializer(graph_def, tables)
    if path is not None:
        name = os.path.abspath(path)
        with FileAccess(writable=[os.path.dirname(os.path.realpath(name))]).create(name) as stream:
            is_text = name.endswith(".pbtxt")
            stream.write(text_format.MessageToString(graph_def).encode() if is_text else graph_def.SerializeToString())
    return graph_def


def export_saved_model(
    signatures: Any, path: str | os.PathLike[str], *, tags: Iterable[str] = ("serve",), overwrite: bool | None = None
) -> None:
    """Write functions as the signatures of a SavedModel, with the variables that they share as they are now.

    signatures: a dict by name, or one function, which becomes "serving_default". Each is a concrete function or has an
        `input_signature`. A dict that one returns names its outputs; otherwise they are "output_0" and so on.
    overwrite: whether to replace a SavedModel that is there. Left out, it is replaced with a warning.
    """
    if isinstance(signatures, str | os.PathLike) or not isinstance(path, str | os.PathLike):
        raise misuse("export_saved_model takes the functions first, and then the path of a folder")
    check_replacing(Path(path), overwrite)
    given = signatures if isinstance(signatures, Mapping) else {"serving_default": signatures}
    if not given or not all(isinstance(key, str) and key for key in given):
        raise misuse(f"signatures must have at least one function, and a name for each, got {list(given)}")
    whole = {key: _whole_signature(key, _concrete(function)) for key, function in given.items()}
    export_graphs([MetaGraph([tags] if isinstance(tags, str) else list(tags), whole)], Path(path))


def _whole_signature(key: str, function: ConcreteFunction) -> Signature:
    if not function.outputs:
        raise misuse(
            f"the signature '{key}' returns nothing, so nothing could run it; return a tensor, such as the loss"
        )
    outputs = _output_keys(function._structure)
    return Signature([Call(function, [spec.name or "" for spec in function.inputs], outputs)], outputs)


def export_graphs(graphs: Sequence[MetaGraph], folder: Path) -> None:
    """Write a SavedModel whose graphs share one checkpoint."""
    calls = [call for graph in graphs for signature in graph.signatures.values() for call in signature.calls]
    steps = [graph.step for graph in graphs if graph.step is not None]
    variables = {v._key.name: v for v in (*(v for call in calls for v in call.function.variables), *steps)}
    with COMPILING:
        values = [ExportedVariable(v.name, type_of(v._spec), v._stored(), v.trainable) for v in variables.values()]
        write_saved_model(folder, [_saved_graph(graph, variables) for graph in graphs], values)


def _saved_graph(graph: MetaGraph, variables: Mapping[str, Variable]) -> SavedGraph:
    library, positions = Module(), {name: position for position, name in enumerate(variables)}
    added: dict[ConcreteFunction, tuple[str, list[int]]] = {}

    def saved_call(key: str, call: Call) -> SavedCall:
        if (function := call.function) not in added:
            module = _as_tensorflow(function)
            used = _take_handles(module, variables)
            traced = as_traced(module, key)
            library.functions |= {traced.function.name: traced.function, **traced.callees}
            added[function] = traced.function.name, [positions[name] for name in used]
        inputs = dict(zip(call.inputs, map(type_of, function.inputs), strict=True))
        outputs = dict(zip(call.outputs, map(type_of, function.outputs), strict=True))
        return SavedCall(added[function][0], inputs, outputs, added[function][1])

    signatures = {
        key: SavedSignature(
            [saved_call(key, call) for call in given.calls], given.outputs, given.method, given.train_op
        )
        for key, given in graph.signatures.items()
    }
    step = None if graph.step is None else positions[graph.step._key.name]
    return SavedGraph(graph.tags, library, signatures, step, _tables_of(added))


def check_replacing(folder: Path, overwrite: bool | None) -> None:
    if overwrite or not holds_model(folder):
        return
    advice = "Pass overwrite=True to replace it, or export all the signatures in one call, as a dict"
    if overwrite is not None:
        raise AlreadyExistsError(f"{folder} already holds a SavedModel. {advice}")
    warnings.warn(f"{folder} already holds a SavedModel, which this export replaces. {advice}", stacklevel=3)


def _take_handles(module: Module, variables: Mapping[str, Variable]) -> list[str]:
    """Make arguments of the variables' handles, and say whose they are."""
    main = module.main.body
    handles = [op for op in main if op_type_of(op) == "VarHandleOp" and op.attrs["shared_name"] in variables]
    names = [op.attrs["shared_name"] for op in handles]
    for op in handles:
        op.replace_with([main.add_argument(HANDLE)])
    return names


def _output_keys(structure: nest.Structure) -> list[str]:
    labels = structure and (structure.labels or getattr(structure.kind, "_fields", None))
    if structure is None or not labels:
        return [f"output_{position}" for position, _ in enumerate(nest.paths(structure))]
    counts = [len(list(nest.paths(child))) for child in structure.children]
    keys = [f"{label}" if count == 1 else f"{label}_{n}" for label, count in zip(labels, counts) for n in range(count)]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise misuse(f"two outputs would be named '{twice[0]}'; return a flat dict with a key for each tensor")
    return keys
