"""Which nodes give a graph's variables and tables their first values, and whether those are the trained ones."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import VARIABLES
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.tensorflow import checkpoint
from graphkiln.frontend.tensorflow.file import TensorFlowFile
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.meta_graph import local_initializers
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.errors import FailedPreconditionError, OpError
from graphkiln.runtime.files.access import Folders

ASSIGNMENTS = ("Assign", "AssignVariableOp")
_RANDOM_OP = re.compile("Random|TruncatedNormal")
_MOST_NAMED = 3


def default_init_nodes(graph: GraphIndex, meta: Proto, needed: Iterable[str], fed: Collection[TensorName]) -> list[str]:
    """What `tf.saved_model.load` runs for a model with no init op, but for what the nodes `needed` cannot observe."""
    used, chosen = _resources_in_reach(graph, needed), []
    for name in filter(None, local_initializers(meta)):
        runs = graph.needed((), [graph.find_node(name, "Init node")], fed)
        touched = _resources(graph.protos[node] for node in runs)
        if not graph.placeholders(runs) and not (touched and touched.isdisjoint(used)):
            chosen.append(name)
    return chosen


def variables_in_reach(graph: GraphIndex, needed: Iterable[str]) -> list[str]:
    """The nodes of the variables that `needed` may use. Several nodes can stand for one, by its `shared_name`."""
    used = _resources_in_reach(graph, needed)
    return [name for name, node in graph.protos.items() if node.op in VARIABLES and _shared_name(node) in used]


def _resources_in_reach(graph: GraphIndex, needed: Iterable[str]) -> set[bytes]:
    in_functions = (node for function in graph.library.functions.values() for node in function.node_def)
    return _resources(graph.protos[name] for name in needed) | _resources(in_functions)


def _resources(nodes: Iterable[Proto]) -> set[bytes]:
    """The names of the variables, tables and the like that these nodes stand for."""
    return {_shared_name(node) for node in nodes if _is_resource(node.op)}


@functools.cache
def _is_resource(op_type: str) -> bool:
    signature = signature_of(op_type)
    outputs = signature.outputs if signature and "shared_name" in signature.attrs else ()
    return any(output.is_ref or output.dtype == dtypes.RESOURCE for output in outputs)


def _shared_name(node: Proto) -> bytes:
    return (node.attr["shared_name"].s if "shared_name" in node.attr else b"") or text_to_bytes(node.name)


def _assignments(graph: GraphIndex, among: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The nodes of the variable and of the value, for each assignment."""
    for node in map(graph.protos.__getitem__, among):
        if node.op in ASSIGNMENTS and len(node.input) > 1:
            yield TensorName.parse(node.input[0]).node, TensorName.parse(node.input[1]).node


def warn_of_random_weights(
    file: TensorFlowFile, graph: GraphIndex, init: Collection[str], used: Collection[str]
) -> None:
    """`init` has all the nodes that run first, and `used` those that the model goes on to run."""
    if not init:
        return
    calls = {name for name, f in graph.library.functions.items() if any(_RANDOM_OP.search(n.op) for n in f.node_def)}

    def draws(node: Proto) -> bool:
        callee = node.attr["f"].func.name if "f" in node.attr else node.op
        return callee in calls or _RANDOM_OP.search(node.op) is not None

    random = graph.downstream(name for name in init if draws(graph.protos[name]))
    if filled := sorted({name for name, value in _assignments(graph, init) if value in random and name in used}):
        message = f"{file.label}: init fills {_listed(filled)} with random values, which are not trained weights"
        warnings.warn(message, stacklevel=2)


def require_restored(
    file: TensorFlowFile, graph: GraphIndex, needed: Collection[str], init: Iterable[str], allow_read: Folders
) -> None:
    """It is an error to need a variable that nothing sets, if a checkpoint close by holds it."""
    assigned = [*init, *(variable for variable, _ in _assignments(graph, needed))]
    known = _resources(graph.protos[name] for name in assigned if name in graph.protos)
    nodes = map(graph.protos.__getitem__, needed)
    unset = [node.name for node in nodes if node.op in VARIABLES and _shared_name(node) not in known]
    if not unset or file.path is None:
        return
    others = [str(path.with_suffix("")) for path in sorted(file.path.parent.glob("*.index"))]
    for prefix in dict.fromkeys([*checkpoint.likely_prefixes(file), *others]):
        keys: Collection[bytes] = ()
        with contextlib.suppress(OpError):  # it may be no checkpoint at all
            keys = checkpoint.open_checkpoint(prefix, file, allow_read).keys
        if held := [name for name in sorted(unset) if text_to_bytes(re.sub(r"/part_\d+$", "", name)) in keys]:
            raise FailedPreconditionError(
                f"{file.label}: the checkpoint {prefix} holds {_listed(held)}, which this graph does not restore."
                " Give the .meta file or the SavedModel that was saved with the checkpoint"
            )


def _listed(variables: list[str]) -> str:
    more = f" and {len(variables) - _MOST_NAMED} more" if len(variables) > _MOST_NAMED else ""
    return f"the variable{'s' * (len(variables) > 1)} {', '.join(variables[:_MOST_NAMED])}{more}"
