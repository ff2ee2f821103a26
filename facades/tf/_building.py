"""The functions that add to the default graph: imports, placeholders and initializers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln._formats.schema import Proto
from graphkiln._spec import TensorSpec, type_of
from graphkiln._tracing.errors import misuse
from graphkiln.frontend.tensorflow.file import GRAPH_DEF, of_message
from graphkiln.ir.attributes import PartialShape
from graphkiln.tf._graph import Operation, Tensor, get_default_graph


class GraphKeys:
    GLOBAL_VARIABLES = VARIABLES = "variables"
    TRAINABLE_VARIABLES, LOCAL_VARIABLES = "trainable_variables", "local_variables"
    TABLE_INITIALIZERS, UPDATE_OPS, TRAIN_OP = "table_initializer", "update_ops", "train_op"


def import_graph_def(
    graph_def: Proto,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    **_: Any,
) -> list[Any] | None:
    file, graph = of_message(graph_def), get_default_graph()
    if file is None or file.kind != GRAPH_DEF:
        raise misuse(f"graph_def must be a GraphDef, got {type(graph_def).__name__}")
    renamed = graph._import(file.content, "import" if name is None else name, input_map or {})
    try:
        return None if return_elements is None else [graph.as_graph_element(renamed(x)) for x in return_elements]
    except KeyError as error:
        raise misuse(f"one of return_elements is not in graph_def. {error.args[0]}") from None


def placeholder(dtype: Any, shape: Sequence[int | None] | None = None, name: str | None = None) -> Tensor:
    graph, type_ = get_default_graph(), type_of(TensorSpec(shape, dtype))
    attrs: dict[str, Any] = {"dtype": type_.dtype, "shape": PartialShape(type_.shape)}
    return graph._add("Placeholder", graph._free_name(name or "Placeholder"), **attrs).outputs[0]


def get_collection(key: str, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def initializer_of(key: str, name: str = "init") -> Operation:
    """One node that runs the initializers of all in a collection."""
    nodes = filter(None, (getattr(item, "initializer", item) for item in get_collection(key)))
    graph, waits = get_default_graph(), [f"^{getattr(node, 'op', node).name}" for node in nodes]
    return graph._add("NoOp", graph._free_name(name), waits)
