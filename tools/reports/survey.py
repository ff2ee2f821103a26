"""Finds out what is in a model, going as far towards compiling it as it can."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphkiln._options import Options
from graphkiln.dialects.tf.graph import VARIABLES
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, op_type_of
from graphkiln.dialects.tf.lowering.registry import unsupported_ops
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.ports import Port
from graphkiln.frontend.readers import load_model
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import ModelFile
from graphkiln.frontend.tensorflow.file import TensorFlowFile
from graphkiln.frontend.tensorflow.meta_graph import HUB_SIGNATURE, select_graph, select_signature, signatures
from graphkiln.ir.core import Module
from graphkiln.ir.errors import FailedPreconditionError, OpError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import TensorType

# Tried in turn for unknown extents other than a batch's, and for unknown ranks.
_TRIAL_EXTENTS = (32, 224, 1)
_TRIAL_RANKS = (2, 4, 1, 3, 0)
_FILLS = {"MakeIterator": 1} | dict.fromkeys(
    ("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2"), 0
)
"""The ops that initialise a resource, and which of their inputs it is."""
_MOST_TRIALS = 30


@dataclass
class Survey:
    file: ModelFile
    options: dict[str, Any]
    """Those given, and those that the model turned out to need."""
    loaded: LoadedModel
    outputs: list[Port]
    """With the shapes that inference finds."""
    tag_sets: list[list[str]] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    signature: str | None = None
    nodes_in_file: int | None = None
    unsupported: dict[str, list[str]] = field(default_factory=dict)
    problem: OpError | None = None
    trial_shapes: dict[str, tuple[int, ...]] | None = field(default_factory=dict)
    """For inputs whose shape is not all known, one that the model accepts; None if none was found."""

    @property
    def module(self) -> Module:
        return self.loaded.module

    @property
    def inputs(self) -> list[Port]:
        return self.loaded.inputs

    @property
    def has_unset_variables(self) -> bool:
        """Whether it reads variables that nothing assigns."""
        used = set(map(op_type_of, self.module.walk()))
        reads = any(op_type_of(op) in VARIABLES and op.results[0].users for op in self.module.walk())
        return reads and used.isdisjoint(("Assign", "AssignVariableOp"))

    def op_counts(self) -> Counter[str]:
        ops = (op for op in self.module.walk() if op.kind not in (GRAPH, FETCH, RETURN))
        return Counter(op_type_of(op) or op.name for op in ops)

    def constants(self) -> list[np.ndarray[Any, Any]]:
        return [value for op in self.module.walk() if isinstance(value := op.attrs.get("value"), np.ndarray)]


def survey(file: ModelFile, options: Mapping[str, Any]) -> Survey:
    options, details = dict(options), _describe_graph(file, options)
    if details.get("signature") and len(details["signatures"]) > 1 and details["signature"] != "serving_default":
        options["signature"] = details["signature"]
    try:
        loaded = _load(file, options)
    except FailedPreconditionError as error:  # its weights are out of reach, which does not hide the graph
        loaded = _load(file, options | {"state": "none"})
        details["problem"] = error
    else:
        if initializers := _initializers(file, loaded.module, options):
            options["init"] = initializers
            loaded = _load(file, options)
    found = Survey(file, options, loaded, loaded.outputs, **details)
    try:
        _analyse(found)
    except OpError as error:
        found.problem = error
    return found


def _load(file: ModelFile, options: Mapping[str, Any]) -> LoadedModel:
    selection, permissions = Selection(**options), Permissions(trust_ir=Options().with_defaults().trust_ir)
    if isinstance(file, TensorFlowFile) and "outputs" not in options:
        graph, meta = select_graph(file, options.get("tags"))
        if not signatures(meta) and not graph.likely_outputs():
            selection = replace(selection, outputs=(), targets=graph.ends())
    return load_model(file, selection, permissions)


def _describe_graph(file: ModelFile, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(file, TensorFlowFile):
        return {}
    graph, meta = select_graph(file, options.get("tags"))
    available = signatures(meta)
    chosen = select_signature(file, meta, options.get("signature"), required=HUB_SIGNATURE in available)
    return {
        "tag_sets": [sorted(meta.meta_info_def.tags) for meta in file.meta_graphs if meta.meta_info_def.tags],
        "signatures": list(available),
        "signature": chosen.name if chosen else next(iter(available), None),
        "nodes_in_file": len(graph.protos) + sum(len(f.node_def) for f in graph.library.functions.values()),
    }


def _initializers(file: ModelFile, module: Module, options: Mapping[str, Any]) -> list[str]:
    """The nodes that initialise those of a graph's variables, tables and iterators that nothing else does."""
    if not isinstance(file, TensorFlowFile) or "init" in options:
        return []
    graph, _ = select_graph(file, options.get("tags"))
    ops = list(module.main.body.walk())
    in_init = [op for f in module.functions.values() if f is not module.main for op in f.body.walk()]
    restored = {op.attrs["shared_name"] for op in in_init if op_type_of(op) in VARIABLES}
    unset = (op for op in ops if op_type_of(op) in VARIABLES and op.attrs["shared_name"] not in restored)
    names = [f"{op.location.node}/Assign" for op in unset]
    used, ready = {op.location.node for op in ops}, {op.location.node for op in in_init}
    for node in graph.protos.values():
        if node.op in _FILLS and node.name not in used and len(node.input) > 1:
            resource = TensorName.parse(node.input[_FILLS[node.op]]).node
            if resource in used and resource not in ready:
                names.append(node.name)
    return [name for name in names if name in graph.protos and not graph.placeholders(graph.needed((), [name], ()))]


def _analyse(found: Survey) -> None:
    prepared = found.module.clone()
    run_passes(prepared, "tf-prepare")
    found.unsupported = unsupported_ops(prepared)
    inferred = prepared.clone()
    run_passes(inferred, "infer-shapes")
    results = (value.type if isinstance(value.type, TensorType) else None for value in inferred.main.results)
    found.outputs = [
        replace(port, type=type_.erased() if type_ else port.type) for port, type_ in zip(found.outputs, results)
    ]
    if not found.unsupported and any(not port.type.is_static for port in found.inputs):
        trials = itertools.islice(_trials(found.inputs), _MOST_TRIALS)
        found.trial_shapes = next(filter(_acceptance(prepared, found.inputs), trials), None)


def _trials(inputs: list[Port]) -> Iterator[dict[str, tuple[int, ...]]]:
    """First every input of unknown rank gets the same rank; then one has it, and the rest are scalars."""
    unranked = [port for port in inputs if port.type.shape is None and port.type.dtype.kind not in "bO"]
    seen = []
    for shaped in (unranked, *([port] for port in unranked)):
        for extent, rank in itertools.product(_TRIAL_EXTENTS, _TRIAL_RANKS):
            shapes = {}
            for port in (port for port in inputs if not port.type.is_static):
                dims = (None,) * (rank if port in shaped else 0) if port.type.shape is None else port.type.shape
                shapes[port.name] = tuple(d if isinstance(d, int) else extent if i else 1 for i, d in enumerate(dims))
            if shapes not in seen:
                seen.append(shapes)
                yield shapes


def _acceptance(prepared: Module, inputs: list[Port]) -> Callable[[Mapping[str, tuple[int, ...]]], bool]:
    def accepts(shapes: Mapping[str, tuple[int, ...]]) -> bool:
        module = prepared.clone()
        for port, argument in zip(inputs, module.main.arguments):
            argument.type = TensorType(shapes.get(port.name, port.type.shape), port.type.dtype)
        try:
            run_passes(module, "lower-to-prim")
        except OpError:
            return False
        return True

    return accepts
