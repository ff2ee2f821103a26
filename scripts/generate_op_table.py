"""Regenerates a table of dialects/tf/registry/. It needs TensorFlow (the `oracle` extra).

    generate_op_table.py                   TensorFlow's own ops
    generate_op_table.py LIBRARY PYTHON    those that a library adds, from an interpreter that has it

Each line holds one op's inputs, outputs and attributes, and begins with its name so that it can be found unparsed.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2, types_pb2

REGISTRY = Path(__file__).resolve().parent.parent / "dialects" / "tf" / "registry"
LIBRARIES = {
    "contrib": "from tensorflow.contrib import image, resampler, seq2seq",
    "decision_forests": "import tensorflow_decision_forests",
    "text": "import tensorflow_text",
}
# Importing any of tf.contrib registers much of it.
WANTED = {
    "contrib": "AdjustHsvInYiq|GatherTree|Image.*|Resampler.*",
    "decision_forests": "SimpleML(CreateModel|Inference|LoadModel).*",
}
LIST_OPS = """
import sys, tensorflow
from tensorflow.python.framework.c_api_util import c_api
{}
sys.stdout.buffer.write(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
"""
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


def registered(python: str, statement: str = "") -> dict[str, Any]:
    listed = subprocess.run([python, "-c", LIST_OPS.format(statement)], stdout=subprocess.PIPE, check=True).stdout
    return {op.name: op for op in op_def_pb2.OpList.FromString(listed).op}


def table_text(library: str = "tensorflow", python: str = sys.executable) -> str:
    ops = registered(python, LIBRARIES.get(library, ""))
    elsewhere = {} if library == "tensorflow" else registered(python) | registered(sys.executable)
    names = [name for name in sorted(ops.keys() - elsewhere) if re.fullmatch(WANTED.get(library, ".*"), name)]
    return "".join(json.dumps(signature(ops[name]), separators=(",", ":")) + "\n" for name in names)


if __name__ == "__main__":
    library, python = sys.argv[1:] or ("tensorflow", sys.executable)
    (REGISTRY / f"{library}.jsonl").write_text(table_text(library, python))
