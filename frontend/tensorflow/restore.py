"""Builds a model's `@init`: restore its checkpoint, run its own init op, then run the nodes that the user named.

The graph's restore op is kept, since only it knows which key belongs to which variable or table. Each `Restore` op
in it becomes the constants that it would read, so the module no longer depends on the files. A graph with no saver,
such as a Hub module's, is restored by the names of its variables.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import CALLS, VARIABLES, erase_all, needed_by
from graphkiln.dialects.tf.kinds import (
    GRAPH,
    control_operands,
    control_result,
    data_operands,
    data_results,
    op_type_of,
    resolved_attrs,
    tf_kind,
)
from graphkiln.dialects.tf.signatures import LEGACY_CALL
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.selection import State
from graphkiln.frontend.tensorflow.checkpoint import Checkpoint, exists, likely_prefixes, open_checkpoint
from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.importer import Entry, import_graph
from graphkiln.frontend.tensorflow.initializers import (
    ASSIGNMENTS,
    default_init_nodes,
    require_restored,
    variables_in_reach,
    warn_of_random_weights,
)
from graphkiln.frontend.tensorflow.meta_graph import assets, init_nodes, saved_variables
from graphkiln.ir.attributes import Array, FunctionRef, bytes_to_text, text_to_bytes
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.types import DType, TensorType, dtype_of, format_shape
from graphkiln.runtime.files.access import Folders

INIT = "init"
_RESTORE = "restore_checkpoint"
_READS = ("Restore", "RestoreSlice", "RestoreV2")


def import_with_state(
    file: TensorFlowFile,
    graph: GraphIndex,
    meta: Proto | None,
    entries: Sequence[Entry],
    user_init: Sequence[str] = (),
    *,
    prune: bool = True,
    state: State = "used",
    must_run: bool = True,
    allow_read: Folders = None,
) -> Module:
    """Import `entries`, with an `@init` if there is anything to do first.

    Unless `must_run`, placeholders may be unfed and the checkpoint may be missing.
    """
    paths = _asset_paths(file, meta)
    for entry in entries:
        entry.constants = {**{k: v for k, v in paths.items() if k not in entry.fed()}, **entry.constants}
    pinned, whole = {**paths, **entries[0].constants}, None if prune else entries[0]
    used = set(graph.protos) if state == "all" else _needed(graph, entries)
    stages = [] if state == "none" else _init_stages(file, graph, meta, user_init, used, pinned)
    if must_run:
        for entry in (*entries, *stages):
            entry.require_feeds(graph)
    if state == "none":
        return import_graph(graph, entries, whole=whole)
    initializing = _needed(graph, stages)
    variables = variables_in_reach(graph, used | initializing)
    saved = by_name = None
    if meta is not None and (variables or meta.saver_def.restore_op_name):
        wanted = [name for name in variables if meta.saver_def.restore_op_name or name not in initializing]
        saved = _find_checkpoint(file, meta, wanted if must_run and not user_init else (), allow_read)
    if meta is not None and saved is not None:
        if meta.saver_def.restore_op_name:
            filename = graph.find_tensor(meta.saver_def.filename_tensor_name, "The saver's input")
            target = graph.find_node(meta.saver_def.restore_op_name, "The restore op")
            stages.insert(0, Entry(_RESTORE, targets=[target], constants={**pinned, filename: np.array(b"", object)}))
        else:
            by_name = _places_by_name(meta, saved, variables, may_lack=bool(user_init))
            stages.insert(0, Entry(_RESTORE, targets=list(by_name)))
    if must_run:
        warn_of_random_weights(file, graph, initializing, used)
    if must_run and state == "used" and variables:
        require_restored(file, graph, used, _needed(graph, stages), allow_read)
    module = import_graph(graph, [*entries, *stages], whole=whole)
    if saved is not None and by_name is not None:
        _assign_by_name(module.function(_RESTORE), saved, by_name)
    elif saved is not None:
        _Restorer(module, saved, set(variables)).rewrite(module.function(_RESTORE), {})
    _join(module, [module.function(stage.name) for stage in stages])
    return module


def _init_stages(
    file: TensorFlowFile,
    graph: GraphIndex,
    meta: Proto | None,
    user_init: Sequence[str],
    used: set[str],
    pinned: Mapping[TensorName, Array],
) -> list[Entry]:
    """What runs once the checkpoint is restored."""

    def stage(name: str, nodes: Sequence[str]) -> Entry:
        return Entry(name, targets=[graph.find_node(node, "Init node") for node in nodes], constants=pinned)

    last, own_init = stage("run_init_nodes", user_init), init_nodes(meta) if meta else []
    if not own_init and file.kind == SAVED_MODEL:
        own_init = default_init_nodes(graph, meta, used.union(last.needed(graph)), pinned)
    return [entry for entry in (stage("run_init_op", own_init), last) if entry.targets]


def _needed(graph: GraphIndex, entries: Sequence[Entry]) -> set[str]:
    return {name for entry in entries for name in entry.needed(graph)}


def _asset_paths(file: TensorFlowFile, meta: Proto | None) -> dict[TensorName, Array]:
    if meta is None or file.path is None:
        return {}
    folder = file.path.absolute().parent / "assets"
    return {TensorName.parse(t): np.array(os.fsencode(folder / name), object) for t, name in assets(meta).items()}


def _find_checkpoint(
    file: TensorFlowFile, meta: Proto, wanted: Sequence[str], allow_read: Folders
) -> Checkpoint | None:
    """It is an error to have none, if the model says that the variables `wanted` are in one."""
    if not meta.saver_def.restore_op_name:
        wanted = list(saved_variables(meta).keys() & wanted) if file.kind == SAVED_MODEL else ()
    prefixes = likely_prefixes(file)
    if prefix := next((prefix for prefix in prefixes if exists(prefix, file)), None):
        return open_checkpoint(prefix, file, allow_read)
    if wanted and not prefixes:
        raise InvalidArgumentError(f"{file.label}: its variables are in a checkpoint, so give the model's path")
    if wanted:
        raise NotFoundError(f"{file.label}: the model has variables, but its checkpoint {prefixes[0]}.index is missing")
    return None


def _places_by_name(
    meta: Proto, saved: Checkpoint, variables: Sequence[str], *, may_lack: bool
) -> dict[str, tuple[str, str]]:
    """The key and the slice of each variable to restore. Unless `may_lack`, every global one must be there."""
    declared = saved_variables(meta)
    places = {name: declared.get(name, (name, "")) for name in variables}
    return {
        name: place
        for name, place in places.items()
        if text_to_bytes(place[0]) in saved.keys or (name in declared and not may_lack)
    }


def _assign_by_name(function: Function, saved: Checkpoint, places: Mapping[str, tuple[str, str]]) -> None:
    """Add an assignment for each variable in the function's graph."""
    (region,) = (op.regions[0] for op in function.body if op.kind is GRAPH)
    fetch, done = region.terminator, []
    for variable in [op for op in region if op.location.node in places]:
        key, spec = places[variable.location.node]
        is_resource = op_type_of(variable) == "VarHandleOp"
        b = Builder(region, fetch, variable.location._replace(op_type="Assign"))
        value = _constant(b, saved, text_to_bytes(key), spec, resolved_attrs(variable)["dtype"])
        kind, types = ("AssignVariableOp", []) if is_resource else ("Assign", [variable.result.type])
        done.append(control_result(b.create(tf_kind(kind), [variable.result, value], types)))
    fetch.set_operands(done)


def _constant(b: Builder, saved: Checkpoint, key: bytes, spec: str, dtype: DType) -> Value:
    value = saved.read(key, spec)
    if dtype_of(value.dtype) != dtype.plain:
        raise InvalidArgumentError(
            f"the checkpoint has {bytes_to_text(key)} as {dtypes.tf_name(dtype_of(value.dtype))}"
            f" {format_shape(value.shape)}, but the graph expects {dtypes.tf_name(dtype)}"
        )
    return b.create(tf_kind("Const"), (), [TensorType(value.shape, dtype)], {"value": value}).result


def _join(module: Module, stages: Sequence[Function]) -> None:
    """Make `@init`, which runs `stages` one after another."""
    if not stages:
        return
    if INIT in module.functions:
        raise UnimplementedError(f"the model has a function or a signature named '{INIT}', which graphkiln needs")
    if len(stages) == 1:
        module.functions[INIT] = module.functions.pop(stages[0].name)
        stages[0].name = INIT
        return
    b = Builder(module.add(Function(INIT, Region())).body)
    for stage in stages:
        stage.private, stage.attrs = True, {}
        b.create(tf_kind(LEGACY_CALL), attrs={"f": FunctionRef(stage.name)})
    b.create(RETURN)


class _Restorer:
    def __init__(self, module: Module, checkpoint: Checkpoint, variables: Collection[str]) -> None:
        self._module, self._checkpoint, self._variables = module, checkpoint, variables
        self._seen: set[Function] = set()

    def rewrite(self, function: Function, passed: Mapping[Value, Value]) -> None:
        """`passed` has what the caller gives for each argument."""
        if function in self._seen:
            raise UnimplementedError(f"the restore op calls the function {function.name} more than once")
        self._seen.add(function)
        for region in [op.regions[0] for op in function.body if op.kind is GRAPH]:
            for op in region:
                if op_type_of(op) in CALLS and op.attrs["f"].is_defined:
                    callee = self._module.function(op.attrs["f"].name)
                    self.rewrite(callee, dict(zip(callee.arguments, (_origin(v, passed) for v in op.operands))))
                elif op_type_of(op) in ASSIGNMENTS:
                    variable = _origin(op.operands[0], passed).op
                    is_variable = variable is not None and op_type_of(variable) in VARIABLES
                    if variable is not None and is_variable and variable.location.node not in self._variables:
                        _skip(op)
            reads = [op for op in region if op_type_of(op) in _READS]
            live = needed_by([region.terminator, *(op for op in region if not op.kind.is_pure and op not in reads)])
            for op in reads:
                self._read(op, region, passed, live)

    def _read(self, op: Operation, region: Region, passed: Mapping[Value, Value], live: Collection[Operation]) -> None:
        keys, *rest = (_strings(_origin(operand, passed), op) for operand in data_operands(op)[1:])
        specs = rest[0] if rest else [b""]
        if not len(keys) == len(specs) == len(data_results(op)):
            raise InvalidArgumentError("it needs a name and a slice for each of its results", op.location)
        b = Builder(region, op, op.location._replace(op_type="Const"))
        for result, key, spec in zip(data_results(op), keys, specs):
            if any(user in live for user in result.users):
                result.replace_uses(_constant(b, self._checkpoint, key, bytes_to_text(spec), result.dtype))
        _erase_users(data_results(op))
        _skip(op)


def _origin(value: Value, passed: Mapping[Value, Value]) -> Value:
    while value.op is not None and op_type_of(value.op) == "Identity":
        value = value.op.operands[0]
    return passed.get(value, value)


def _strings(value: Value, user: Operation) -> list[bytes]:
    if value.op is None or op_type_of(value.op) != "Const":
        raise UnimplementedError("the names that this node restores are not constant", user.location)
    return list(value.op.attrs["value"].flat)


def _skip(op: Operation) -> None:
    """Turn `op` into a `NoOp`, unless its results are used."""
    if op.parent is None or any(result.users for result in data_results(op)):
        return
    token = control_result(op)
    b = Builder(op.parent, op, op.location._replace(op_type="NoOp"))
    token.replace_uses(b.create(tf_kind("NoOp"), control_operands(op), [token.type]).result)
    op.erase()


def _erase_users(values: Sequence[Value]) -> None:
    """Erase the operations that depend on `values`, all of which are dead."""
    pending = [user for value in values for user in value.users]
    doomed: dict[Operation, None] = {}
    while pending:
        if (op := pending.pop()) not in doomed:
            doomed[op] = None
            pending += [user for result in op.results for user in result.users]
    erase_all(doomed)
