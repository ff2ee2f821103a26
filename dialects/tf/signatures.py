"""The signatures of the ops of TensorFlow and its libraries, from tables that `scripts/generate_op_table.py` writes."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType

LEGACY_CALL = "LegacyCall"
"""Stands for a node whose op is the name of a library function, as in TensorFlow's own dialect."""
_TABLES = resources.files("graphkiln.dialects.tf") / "registry"
_KEPT_BY_ADDONS = ("AdjustHsvInYiq", "GatherTree", "ImageConnectedComponents", "Resampler", "ResamplerGrad")


@dataclass(frozen=True, slots=True)
class Argument:
    """A declared input or output: one tensor, `number_attr` tensors of one type, or a list of any types."""

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False

    @property
    def length_attr(self) -> str:
        """The attribute that says how many tensors it has; empty for a single tensor."""
        return self.number_attr or self.type_list_attr

    def count(self, attrs: Mapping[str, Any]) -> int:
        if self.number_attr:
            return int(attrs[self.number_attr])
        return len(attrs[self.type_list_attr]) if self.type_list_attr else 1

    def dtypes(self, attrs: Mapping[str, Any]) -> Sequence[DType]:
        """The element type of each of its tensors."""
        if self.type_list_attr:
            return tuple(attrs[self.type_list_attr])
        return (self.dtype or attrs[self.type_attr],) * self.count(attrs)


@dataclass(frozen=True, slots=True)
class AttributeSpec:
    """A declared attribute. `type` is as TensorFlow spells it: `int`, `list(type)`, ..."""

    name: str
    type: str
    allowed: tuple[Any, ...] = ()
    minimum: int | None = None


@dataclass(eq=False)
class Signature:
    """What TensorFlow's registry says of one op."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attrs: dict[str, AttributeSpec]
    defaults: dict[str, Any] = field(default_factory=dict)
    stateful: bool = False
    removed_in: int = 0
    """The GraphDef version from which the op may no longer be used, or 0."""

    @functools.cached_property
    def calls_functions(self) -> bool:
        return any("func" in spec.type for spec in self.attrs.values())

    @functools.cached_property
    def type_attrs(self) -> frozenset[str]:
        """The attributes that describe the number and the types of the operands and results."""
        arguments = (*self.inputs, *self.outputs)
        return frozenset(name for a in arguments for name in (a.type_attr, a.length_attr) if name)

    @functools.cached_property
    def ambiguous_lengths(self) -> frozenset[str]:
        """The list lengths that counting the operands and results cannot tell."""
        sides = [{a.length_attr for a in side if a.length_attr} for side in (self.inputs, self.outputs)]
        for side in (*sides, *sides):
            if len(side) == 1:
                solved = side.pop()
                for other in sides:
                    other.discard(solved)
        return frozenset(sides[0] | sides[1])

    def input_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for argument in self.inputs for dtype in argument.dtypes(attrs)]

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for argument in self.outputs for dtype in argument.dtypes(attrs)]

    def derivable(self, attrs: Mapping[str, Any]) -> set[str]:
        """Which of these complete attributes the operand and result types make redundant."""
        arguments = (*self.inputs, *self.outputs)
        lengths = {a.length_attr for a in arguments if a.length_attr} - self.ambiguous_lengths
        return lengths | {a.type_attr for a in arguments if a.type_attr and a.count(attrs)}

    def derive(self, attrs: Mapping[str, Any], inputs: Sequence[DType], outputs: Sequence[DType]) -> dict[str, Any]:
        """The attributes that follow from these operand and result types, given the explicit `attrs`."""
        lengths = self._lengths(attrs, len(inputs), len(outputs))
        derived: dict[str, Any] = {}
        for arguments, found in ((self.inputs, inputs), (self.outputs, outputs)):
            start = 0
            for argument in arguments:
                count = lengths[argument.length_attr]
                if argument.type_list_attr:
                    derived.setdefault(argument.type_list_attr, tuple(found[start : start + count]))
                elif argument.number_attr:
                    derived[argument.number_attr] = count
                if argument.type_attr and count:
                    derived.setdefault(argument.type_attr, found[start])
                start += count
        return derived

    def _lengths(self, attrs: Mapping[str, Any], input_count: int, output_count: int) -> dict[str, int]:
        lengths = {"": 1}
        sides = (
            (self.inputs, input_count, "operands", attrs.get("operandSegmentSizes")),
            (self.outputs, output_count, "results", attrs.get("resultSegmentSizes")),
        )
        for arguments, _, _, segments in sides:
            for position, argument in enumerate(arguments):
                name = argument.length_attr
                if name and isinstance(segments, tuple) and len(segments) == len(arguments):
                    lengths[name] = segments[position]  # how TensorFlow's own text tells several lists apart
                elif name in self.ambiguous_lengths and (name in attrs or name in self.defaults):
                    lengths[name] = argument.count(attrs if name in attrs else self.defaults)
        for arguments, total, _, _ in (*sides, *sides):
            unknown = [a.length_attr for a in arguments if a.length_attr not in lengths]
            if len(set(unknown)) == 1:
                rest = total - sum(lengths.get(a.length_attr, 0) for a in arguments)
                lengths[unknown[0]] = max(rest // len(unknown), 0)
        for arguments, total, what, _ in sides:
            if missing := [a.length_attr for a in arguments if a.length_attr not in lengths]:
                raise InvalidArgumentError(f"NodeDef missing attr '{missing[0]}' from Op<name={self.name}>")
            if (expected := sum(lengths[a.length_attr] for a in arguments)) != total:
                names = ", ".join(a.name for a in arguments)
                raise InvalidArgumentError(f"{self.name} has {expected} {what} ({names}), got {total}")
        return lengths


@functools.cache
def _lines() -> dict[str, str]:
    lines = {
        line.split('"', 4)[3]: line for table in _TABLES.iterdir() for line in table.read_text("utf-8").splitlines()
    }
    return lines | {f"Addons>{name}": lines[name] for name in _KEPT_BY_ADDONS}


def is_registered(op_type: str) -> bool:
    """It reads no signature."""
    return op_type in _lines()


def registered_ops() -> list[str]:
    """The name of every op of TensorFlow, TF-Text, Decision Forests and the parts of tf.contrib that models use."""
    return list(_lines())


@functools.cache
def signature_of(op_type: str) -> Signature | None:
    """The signature of the op, or None if TensorFlow does not register it."""
    if op_type == LEGACY_CALL:
        specs = {name: AttributeSpec(name, "func" if name == "f" else "list(type)") for name in ("Tin", "Tout", "f")}
        inputs, outputs = Argument("args", type_list_attr="Tin"), Argument("output", type_list_attr="Tout")
        return Signature(op_type, (inputs,), (outputs,), specs)
    if op_type not in _lines():
        return None
    entry = json.loads(_lines()[op_type])
    attrs = entry.get("attrs", ())
    return Signature(
        op_type,
        tuple(map(_argument, entry.get("inputs", ()))),
        tuple(map(_argument, entry.get("outputs", ()))),
        {attr["name"]: _spec(attr) for attr in attrs},
        {attr["name"]: _value(attr["type"], attr["default"]) for attr in attrs if "default" in attr},
        entry.get("stateful", False),
        entry.get("removed_in", 0),
    )


def _argument(entry: dict[str, Any]) -> Argument:
    dtype = entry.pop("type", None)
    return Argument(dtype=dtype and dtypes.from_enum_name(dtype), **entry)


def _spec(entry: dict[str, Any]) -> AttributeSpec:
    allowed = tuple(_value(element_kind(entry["type"]), item) for item in entry.get("allowed", ()))
    return AttributeSpec(entry["name"], entry["type"], allowed, entry.get("minimum"))


def element_kind(attribute_type: str) -> str:
    """`int` for both `int` and `list(int)`."""
    return attribute_type.removeprefix("list(").removesuffix(")")


def _value(kind: str, plain: Any) -> Any:
    match kind:
        case "float":
            return np.float32(plain)
        case "type":
            return dtypes.from_enum_name(plain)
        case "shape":
            return PartialShape(None if plain is None else tuple(DYNAMIC if dim < 0 else dim for dim in plain))
        case "tensor":
            return np.array(plain[1], dtypes.from_enum_name(plain[0]).numpy)
        case "func":
            return FunctionRef(plain)
    return tuple(_value(element_kind(kind), item) for item in plain) if kind.startswith("list") else plain
