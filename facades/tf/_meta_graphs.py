"""MetaGraphDefs: their collections, and the restoring of their variables."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphkiln._formats.schema import Proto, message_class
from graphkiln._spec import shapes_fit
from graphkiln._tracing.errors import misuse
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.frontend.names import TensorName
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.tensorflow.checkpoint import Checkpoint
from graphkiln.frontend.tensorflow.file import META_GRAPH, TensorFlowFile
from graphkiln.frontend.tensorflow.meta_graph import saved_variables
from graphkiln.tf._building import GraphKeys, get_collection
from graphkiln.tf._graph import Graph, Operation, Tensor, get_default_graph


class _GraphVariable(Tensor):
    """It has the name of the variable, and stands for its value."""

    def __init__(self, value: Tensor, name: str, initializer: Operation | None, place: tuple[str, str]) -> None:
        """`place` is its key in a checkpoint, and its slice of what is there."""
        super().__init__(value.op, value.value_index)
        self._value, self.name, self.initializer, self._place = value, name, initializer, place

    @property
    def shape(self) -> Any:
        return self._value.shape

    def _as_graph_element(self) -> Tensor:
        return self._value


def import_meta(graph: Graph, meta: Proto, scope: str | None, input_map: Any = None) -> Callable[[str], str]:
    """With its collections of nodes and of variables. The result gives the new name for an old one."""
    places, renamed = saved_variables(meta), graph._import(meta.graph_def, scope or "", input_map or {})

    def element(name: str) -> Any:
        return graph.as_graph_element(renamed(name)) if name else None

    def variable(listed: bytes) -> _GraphVariable:
        parts = message_class("VariableDef").FromString(listed)
        node = TensorName.parse(parts.variable_name).node
        value, initializer = element(parts.snapshot_name), element(parts.initializer_name)
        return _GraphVariable(value, renamed(parts.variable_name), initializer, places.get(node, (node, "")))

    for key, collection in meta.collection_def.items():
        variables = collection.bytes_list.value if key.endswith("variables") else ()
        for item in (*map(element, collection.node_list.value), *map(variable, variables)):
            graph.add_to_collection(key, item)
    return renamed


class Saver:
    """It only restores. One that no file described takes each variable from the key that is its name."""

    def __init__(self, var_list: Sequence[Any] | Mapping[str, Any] | None = None, **_: Any) -> None:
        self._variables = get_collection(GraphKeys.GLOBAL_VARIABLES) if var_list is None else var_list
        self._nodes: tuple[str, str] | None = None
        """The restore op, and the tensor that names the checkpoint."""

    @staticmethod
    def _of(meta: Proto, renamed: Callable[[str], str], graph: Graph) -> Saver:
        saver, own = Saver(graph.get_collection(GraphKeys.GLOBAL_VARIABLES)), meta.saver_def
        saver._nodes = (
            (renamed(own.restore_op_name), renamed(own.filename_tensor_name)) if own.restore_op_name else None
        )
        return saver

    def restore(self, sess: Any, save_path: str | os.PathLike[str] | None) -> None:
        if save_path is None:
            raise misuse("Can't load save_path when it is None")
        sess._allow_reading(os.path.dirname(path := os.path.abspath(save_path)))
        if self._nodes is not None:
            sess.run(self._nodes[0], {self._nodes[1]: os.fsencode(path)})
            return
        given = self._variables
        places = (
            [((key, ""), x) for key, x in given.items()]
            if isinstance(given, Mapping)
            else [(x._place, x) for x in given]
        )
        if not places:
            raise misuse("No variables to restore: import the graph first, with tf.train.import_meta_graph")
        saved, values = Checkpoint(path), {}
        for (key, part), variable in places:
            value = saved.read(key.encode(), part)
            if value.dtype != variable.dtype or not shapes_fit(value.shape, variable.shape):
                raise misuse(
                    f"the checkpoint has '{key}' as {value.dtype} {value.shape}, which does not fit {variable!r}"
                )
            values[variable_key(sess.graph.get_tensor_by_name(variable.name).op.node_def)] = value
        sess._compiler.resources.variables.write(values)


def variable_key(node: Proto) -> VariableKey:
    container, shared = (node.attr[key].s.decode() if key in node.attr else "" for key in ("container", "shared_name"))
    return VariableKey(container, shared or node.name, node.op != "VarHandleOp")


def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: str | None = None, input_map: Any = None
) -> Saver:
    file = read_model(meta_graph_or_file)
    if not isinstance(file, TensorFlowFile) or file.kind != META_GRAPH:
        raise misuse(f"{file.label}: expected a MetaGraphDef, such as a .meta file, but this is a {file.format}")
    graph = get_default_graph()
    return Saver._of(file.content, import_meta(graph, file.content, import_scope, input_map), graph)
