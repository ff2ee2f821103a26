"""Adds to a GraphDef the nodes that fill its lookup tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphkiln._formats.schema import Proto
from graphkiln.frontend.export.graph_def import NodeNames
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.ir.attributes import Array, Attributes


class ExportedTable(NamedTuple):
    """`attrs` are those of its `HashTableV2` ops, which all reach one table by its `shared_name`."""

    attrs: Attributes
    keys: Array
    values: Array


def add_table_initializer(graph_def: Proto, tables: Sequence[ExportedTable]) -> str:
    """Gives the name of the node to run, which is TensorFlow's usual `init_all_tables` unless that is taken."""
    names = NodeNames()
    for node in graph_def.node:
        names.claim(node.name)

    def add(name: str, op_type: str, *inputs: str, **attrs: Any) -> str:
        node = graph_def.node.add(name=names.claim(name), op=op_type, input=inputs)
        write_attributes(node.attr, attrs)
        return str(node.name)

    imports = []
    for attrs, keys, values in tables:
        name, key_dtype, value_dtype = attrs["shared_name"], attrs["key_dtype"], attrs["value_dtype"]
        inputs = (
            add(name, "HashTableV2", **attrs),
            add(f"{name}/keys", "Const", value=keys, dtype=key_dtype),
            add(f"{name}/values", "Const", value=values, dtype=value_dtype),
        )
        imports.append(add(f"{name}/import", "LookupTableImportV2", *inputs, Tin=key_dtype, Tout=value_dtype))
    return add("init_all_tables", "NoOp", *(f"^{name}" for name in imports))
