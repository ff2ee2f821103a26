"""Builds a model's `@init`: restore its checkpoint, run its own init op, then run the nodes that the user named.

The graph's restore op is kept, since only it knows which key belongs to which variable or table. Each `RestoreV2`
in it becomes the constants that it would read, so the module no longer depends on the files.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import CALLS, VARIABLES, erase_all, needed_by
from graphkiln.dialects.tf.kinds import GRAPH, control_operands, control_result, data_results, op_type_of, tf_kind
from graphkiln.dialects.tf.schema import Proto
from graphkiln.dialects.tf.signatures import LEGACY_CALL
from graphkiln.frontend.checkpoint import Checkpoint
from graphkiln.frontend.files import SAVED_MODEL, ModelFile
from graphkiln.frontend.graph_index import GraphIndex
from graphkiln.frontend.importer import Entry, import_graph
from graphkiln.frontend.meta_graph import assets, init_nodes
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.text import as_text, read_file
from graphkiln.ir.attributes import Array, FunctionRef, bytes_to_text
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.types import TensorType, dtype_of, format_shape
from graphkiln.runtime.file_access import FileAccess, Folders

INIT = "init"
_RESTORE = "restore_checkpoint"


def import_with_state(
    file: ModelFile,
    graph: GraphIndex,
    meta: Proto | None,
    entries: Sequence[Entry],
    user_init: Sequence[str] = (),
    *,
    prune: bool = True,
    all_variables: bool = False,
    must_run: bool = True,
    allow_read: Folders = None,
) -> Module:
    """Import `entries`, with an `@init` if there is anything to do first.

    Only the variables that they mention are restored, unless `all_variables`. Unless `must_run`, placeholders
    may be unfed and the checkpoint may be missing.
    """
    paths = _asset_paths(file, meta)
    for entry in entries:
        entry.constants = {**{k: v for k, v in paths.items() if k not in entry.fed()}, **entry.constants}
    pinned = {**paths, **entries[0].constants}
    stages = [
        Entry(name, targets=[graph.find_node(node, "Init node") for node in nodes], constants=pinned)
        for name, nodes in (("run_init_op", init_nodes(meta) if meta else ()), ("run_init_nodes", user_init))
        if nodes
    ]
    if must_run:
        for entry in (*entries, *stages):
            entry.require_feeds(graph)
    needed = {name for entry in (*entries, *stages) for name in entry.needed(graph)} if meta else set()
    variables = {name for name in (graph.protos if all_variables else needed) if graph.protos[name].op in VARIABLES}
    prefix = _checkpoint_prefix(file, meta, required=must_run and bool(variables) and not user_init)
    if meta is not None and prefix is not None:
        filename = graph.find_tensor(meta.saver_def.filename_tensor_name, "The saver's input")
        target = graph.find_node(meta.saver_def.restore_op_name, "The restore op")
        stages.insert(0, Entry(_RESTORE, targets=[target], constants={**pinned, filename: np.array(b"", object)}))
    module = import_graph(graph, [*entries, *stages], whole=None if prune else entries[0])
    if prefix is not None:
        # In a store whose files are all links, as a download cache's are, the checkpoint is where the graph really is.
        graph_folders = [os.path.dirname(os.path.realpath(file.path))] if file.path else []
        files = FileAccess([*graph_folders, *FileAccess.for_model(file, allow_read).options["allow_read"]])
        _Restorer(module, Checkpoint(prefix, files), variables).rewrite(module.function(_RESTORE), {})
    _join(module, [module.function(stage.name) for stage in stages])
    return module


def _asset_paths(file: ModelFile, meta: Proto | None) -> dict[TensorName, Array]:
    if meta is None or file.path is None:
        return {}
    folder = file.path.absolute().parent / "assets"
    return {
        TensorName.parse(t): np.array(os.fsencode(folder / Path(name).name), object) for t, name in assets(meta).items()
    }


def _checkpoint_prefix(file: ModelFile, meta: Proto | None, *, required: bool) -> str | None:
    if meta is None or not meta.saver_def.restore_op_name:
        return None
    if file.path is None:
        if required:
            raise InvalidArgumentError(f"{file.label}: its variables are in a checkpoint, so give the model's path")
        return None
    folder = file.path.parent
    prefixes = [folder / "variables" / "variables" if file.kind == SAVED_MODEL else file.path.with_suffix("")]
    if file.kind != SAVED_MODEL and (folder / "checkpoint").is_file():
        listing = as_text(read_file(folder / "checkpoint")) or ""
        # The path is the training machine's, so only its last part still holds.
        prefixes += [folder / name for name in re.findall(r'(?m)^model_checkpoint_path: *"(?:.*[/\\])?(.+)"', listing)]
    prefix = next((prefix for prefix in prefixes if os.path.exists(f"{prefix}.index")), None)
    if prefix is None and required:
        if prefixes[0].is_file():
            raise UnimplementedError(f"{prefixes[0]}: this checkpoint is in the format of TensorFlow 0.11 and earlier")
        raise NotFoundError(f"{file.label}: the model has variables, but its checkpoint {prefixes[0]}.index is missing")
    return None if prefix is None else str(prefix)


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
                elif op_type_of(op) in ("Assign", "AssignVariableOp"):
                    variable = _origin(op.operands[0], passed).op
                    is_variable = variable is not None and op_type_of(variable) in VARIABLES
                    if variable is not None and is_variable and variable.location.node not in self._variables:
                        _skip(op)
            reads = [op for op in region if op_type_of(op) == "RestoreV2"]
            live = needed_by([region.terminator, *(op for op in region if not op.kind.is_pure and op not in reads)])
            for op in reads:
                self._read(op, region, passed, live)

    def _read(self, op: Operation, region: Region, passed: Mapping[Value, Value], live: Collection[Operation]) -> None:
        keys, specs = (_strings(_origin(operand, passed), op) for operand in op.operands[1:3])
        if not len(keys) == len(specs) == len(data_results(op)):
            raise InvalidArgumentError("RestoreV2 needs a name and a slice for each of its results", op.location)
        b = Builder(region, op, op.location._replace(op_type="Const"))
        for result, key, spec in zip(data_results(op), keys, specs):
            if any(user in live for user in result.users):
                value = self._checkpoint.read(key, bytes_to_text(spec))
                if dtype_of(value.dtype) != result.dtype:
                    raise InvalidArgumentError(
                        f"the checkpoint has {bytes_to_text(key)} as {dtypes.tf_name(dtype_of(value.dtype))}"
                        f" {format_shape(value.shape)}, but the graph expects {dtypes.tf_name(result.dtype)}"
                    )
                type_ = TensorType(value.shape, result.dtype)
                result.replace_uses(b.create(tf_kind("Const"), (), [type_], {"value": value}).result)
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
