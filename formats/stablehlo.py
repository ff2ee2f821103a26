"""Reads a StableHLO module into plain data, with jaxlib.

That happens in a process of its own, because MLIR's reader crashes on some damaged bytecode.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import DTYPES

TOKEN = "!stablehlo.token"
_DIALECTS = ("stablehlo.", "chlo.", "mhlo.", "func.")
_NESTED_ATTRIBUTES = ("composite_attributes", "mhlo.attributes", "mhlo.backend_config")


class Name(NamedTuple):
    """A value, with its declared type. An extent that is not static is None."""

    number: int
    element: str
    shape: tuple[int | None, ...] | None


class Op(NamedTuple):
    name: str
    """Without its dialect. A composite of CHLO goes by its own name, and any other custom call by `@target`."""
    operands: list[Name]
    results: list[Name]
    attrs: dict[str, Any]
    regions: list[Block]


class Block(NamedTuple):
    arguments: list[Name]
    ops: list[Op]
    results: list[Name]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@functools.lru_cache(maxsize=2)  # several passes ask for the same module
def read_functions(module: bytes) -> dict[str, Block]:
    if importlib.util.find_spec("jaxlib") is None:
        raise UnimplementedError("a model that JAX exported needs jaxlib to compile: pip install 'graphkiln[jax]'")
    command = [sys.executable, "-P", "-c", f"import {__name__} as reader; reader._answer()"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=module, capture_output=True, env=environment, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").splitlines()
        reason = next((line for line in said if "error: " in line), said[-1] if said else "the reader crashed")
        raise InvalidArgumentError(f"the StableHLO module is damaged, or newer than this jaxlib: {reason[:300]}")
    functions: dict[str, Block] = pickle.loads(done.stdout)
    return functions


def _answer() -> None:
    pickle.dump(_Reader().functions(sys.stdin.buffer.read()), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)


class _Reader:
    def __init__(self) -> None:
        self._ir = importlib.import_module("jaxlib.mlir.ir")
        self._hlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
        self._names: dict[Any, Name] = {}
        kinds = ("DimensionNumbers", "ComparisonDirectionAttr", "ComparisonTypeAttr", "FftTypeAttr", "RngAlgorithmAttr")
        self._records = [kind for name, kind in vars(self._hlo).items() if name.endswith(kinds)]

    def functions(self, data: bytes) -> dict[str, Block]:
        with self._ir.Context() as context:
            for dialect in ("stablehlo", "chlo", "sdy"):
                importlib.import_module(f"jaxlib.mlir.dialects.{dialect}").register_dialect(context)
            self._hlo.deserialize_portable_artifact(context, b"module {}")  # loads `func`, which text needs first
            module = self._hlo.deserialize_portable_artifact(context, data)
            defined = (op for op in module.body if op.operation.name == "func.func" and op.regions[0].blocks)
            return {op.attributes["sym_name"].value: self._block(op.regions[0]) for op in defined}

    def _name(self, value: Any) -> Name:
        if value not in self._names:
            type_, shape = value.type, None
            if isinstance(type_, self._ir.RankedTensorType):
                shape = tuple(extent if extent >= 0 else None for extent in type_.shape)
            element = str(getattr(type_, "element_type", type_))
            self._names[value] = Name(len(self._names), "i64" if element == "index" else element, shape)
        return self._names[value]

    def _block(self, region: Any) -> Block:
        (block,) = region.blocks
        *ops, last = (op.operation for op in block)
        arguments, results = (list(map(self._name, values)) for values in (block.arguments, last.operands))
        return Block(arguments, list(map(self._op, ops)), results)

    def _op(self, op: Any) -> Op:
        name, operands, results = op.name, list(map(self._name, op.operands)), list(map(self._name, op.results))
        if name == "stablehlo.constant":
            return Op("constant", [], results, {"value": self._constant(op, results[0].element)}, [])
        attrs = {key: self._attribute(op.attributes[key]) for key in op.attributes}
        for key in _NESTED_ATTRIBUTES:
            attrs |= attrs[key] if isinstance(attrs.get(key), dict) else {}
        if name == "stablehlo.custom_call":
            name = target if (target := attrs["call_target_name"]).startswith(_DIALECTS) else f"@{target}"
            operands = [x for i, x in enumerate(operands) if i not in attrs.get("indices_of_shape_operands", ())]
        elif name == "stablehlo.composite" and attrs["name"].startswith("chlo."):
            name = attrs["name"]
        bare = name.partition(".")[2] if name.startswith(_DIALECTS) else name
        return Op(bare, operands, results, attrs, list(map(self._block, op.regions)))

    def _constant(self, op: Any, element: str) -> Any:
        """An array, or the one value that it repeats."""
        if element not in DTYPES:
            return None
        if element == "bf16" or DTYPES[element].kind == "c":  # the bindings give these only as text
            text = "".join(op.get_asm(use_local_scope=True).partition("dense<")[1:])
            parser = importlib.import_module("graphkiln.ir.text.parser")
            array = parser.parse_module(f"module attributes {{value = {text}}} {{}}").attrs["value"]
        else:
            array = np.asarray(op.attributes["value"])
        return np.array(array.flat[0] if array.size and not any(array.strides) else array)

    def _attribute(self, attribute: Any) -> Any:
        ir = self._ir
        if isinstance(attribute, ir.DictAttr):
            return {entry.name: self._attribute(entry.attr) for entry in attribute}
        if isinstance(attribute, ir.ArrayAttr):
            return list(map(self._attribute, attribute))
        if isinstance(attribute, ir.DenseIntElementsAttr | ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return np.ravel(attribute).tolist()
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        for kind in self._records:
            if kind.isinstance(attribute):
                record = kind(attribute)
                fields = {key: getattr(record, key) for key, item in vars(kind).items() if isinstance(item, property)}
                return fields.get("value", fields)
        return getattr(attribute, "value", None)
