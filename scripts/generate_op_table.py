"""Regenerates dialects/tf/signatures.jsonl from the installed TensorFlow (the `oracle` extra).

Each line holds one op's inputs, outputs and attributes, and begins with its name so that it can be found unparsed.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session

TABLE = Path(__file__).resolve().parent.parent / "dialects" / "tf" / "signatures.jsonl"
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def plain(kind: str, value: Any) -> Any:
    """One attribute value as JSON."""
    match kind:
        case "string":
            return value.decode()
        case "float":
            return str(np.float32(value))  # JSON has no infinity
        case "type":
            return types_pb2.DataType.Name(value)
        case "shape":
            return None if value.unknown_rank else [dim.size for dim in value.dim]
        case "tensor":
            return [types_pb2.DataType.Name(value.dtype), tf.make_ndarray(value).tolist()]
        case "func":
            return value.name
    return value


def attribute(definition: Any) -> dict[str, Any]:
    kind = definition.type.removeprefix("list(").removesuffix(")")
    field = FIELDS.get(kind, kind)
    entry = {"name": definition.name, "type": definition.type}
    if definition.HasField("default_value"):
        if kind == definition.type:
            entry["default"] = plain(kind, getattr(definition.default_value, field))
        else:
            entry["default"] = [plain(kind, item) for item in getattr(definition.default_value.list, field)]
    if allowed := [plain(kind, item) for item in getattr(definition.allowed_values.list, field)]:
        entry["allowed"] = allowed
    if definition.has_minimum:
        entry["minimum"] = definition.minimum
    return entry


def argument(definition: Any) -> dict[str, Any]:
    entry = {name: getattr(definition, name) for name in ("name", "type_attr", "number_attr", "type_list_attr")}
    entry |= {"type": definition.type and plain("type", definition.type), "is_ref": definition.is_ref}
    return {name: value for name, value in entry.items() if value}


def signature(op: Any) -> dict[str, Any]:
    entry = {
        "name": op.name,
        "inputs": [argument(item) for item in op.input_arg],
        "outputs": [argument(item) for item in op.output_arg],
        "attrs": [attribute(item) for item in op.attr],
        "stateful": op.is_stateful,
        "removed_in": op.deprecation.version,
    }
    return {name: value for name, value in entry.items() if value}


def table_text() -> str:
    registry = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    ops = sorted(registry.op, key=lambda op: op.name)
    return "".join(json.dumps(signature(op), separators=(",", ":")) + "\n" for op in ops)


if __name__ == "__main__":
    TABLE.write_text(table_text())
