"""What the nodes of a GraphDef are: registered ops, calls of library functions, or unknown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import VARIABLES
from graphkiln.dialects.tf.kinds import TfOp, check_attribute_type, check_attributes, tf_kind
from graphkiln.dialects.tf.signatures import LEGACY_CALL, Argument, AttributeSpec, Signature
from graphkiln.frontend.tensorflow.attributes import read_attribute, read_attributes
from graphkiln.ir import limits
from graphkiln.ir.attributes import Attributes, FunctionRef, PartialShape
from graphkiln.ir.dims import Shape
from graphkiln.ir.errors import InvalidArgumentError, OpError, UnimplementedError
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType

GRAPH_DEF_VERSION = 2474
"""The GraphDef version of the TensorFlow that the table of signatures came from."""

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "_Arg"})
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21
_MOST_TENSORS_IN_A_LIST = 1 << 20


@dataclass(slots=True)
class Node:
    """A checked `NodeDef`. For an unregistered op, `signature` is None and its dtypes are not listed."""

    location: Location
    kind: TfOp
    attrs: Attributes
    """What the operation stores: defaults filled in, without the attributes that its types imply."""
    signature: Signature | None
    complete_attrs: Attributes
    input_dtypes: list[DType]
    output_dtypes: list[DType]
    recorded_shapes: tuple[Any, ...]

    def declared_shape(self) -> Shape | None:
        """The shape that a Const or a placeholder gives its result."""
        if self.kind.op_type == "Const":
            return tuple(self.attrs["value"].shape)
        if self.kind.op_type in ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault"):
            declared: PartialShape = self.attrs["shape"]
            return declared.dims
        return None

    def shape_when_fed(self, port: int) -> Shape | None:
        """What is known of the shape of a result without inference."""
        shape = self.declared_shape()
        if shape is None and port < len(self.recorded_shapes):
            recorded = self.recorded_shapes[port]
            return recorded.dims if isinstance(recorded, PartialShape) else None
        return shape

    def ports_of(self, output: str) -> range:
        """The results that a function body calls `node:output`."""
        start = 0
        for argument in self.signature.outputs if self.signature else ():
            count = argument.count(self.complete_attrs)
            if argument.name == output:
                return range(start, start + count)
            start += count
        raise InvalidArgumentError(f"the node '{self.location.node}' has no output named '{output}'")


class Library:
    """The functions of a GraphDef, and the version whose rules its nodes follow."""

    def __init__(self, graph_def: Proto) -> None:
        versions = graph_def.versions
        if versions.min_consumer > GRAPH_DEF_VERSION:
            raise InvalidArgumentError(
                f"GraphDef min consumer version {versions.min_consumer} above current version {GRAPH_DEF_VERSION}"
            )
        self.producer: int = versions.producer
        self.functions: dict[str, Proto] = {f.signature.name: f for f in graph_def.library.function}
        self.functions.pop("", None)  # nothing can call it
        self.gradients: dict[str, str] = {g.function_name: g.gradient_func for g in graph_def.library.gradient}
        self._signatures: dict[str, Signature] = {}

    def signature(self, function: str) -> Signature:
        if function not in self._signatures:
            self._signatures[function] = _read_signature(self.functions[function].signature)
        return self._signatures[function]

    def read_node(self, proto: Proto, bindings: Mapping[str, Any], value: Any = None) -> Node:
        """`value` is that of a Const, if it has been read already."""
        location = Location(proto.name, proto.op)
        try:
            attrs = read_attributes(proto.attr, bindings)
            return self._read_node(proto, attrs if value is None else attrs | {"value": value}, location)
        except OpError as error:
            error.location = error.location or location
            raise

    def _read_node(self, proto: Proto, attrs: Attributes, location: Location) -> Node:
        op_type = location.op_type
        if not op_type:
            raise InvalidArgumentError("the node does not specify an operation")
        recorded = attrs.pop("_output_shapes", ())
        recorded = recorded if isinstance(recorded, tuple) else ()
        placement = {"device": proto.device} if proto.device else {}
        is_call = op_type in self.functions
        kind = tf_kind(LEGACY_CALL if is_call else op_type)
        signature = self.signature(op_type) if is_call else kind.signature
        if signature is None:
            return Node(location, kind, attrs | placement, None, attrs, [], [], recorded)
        if 0 < signature.removed_in <= self.producer:
            raise UnimplementedError(
                f"Op {op_type} is not available in GraphDef version {self.producer}."
                f" It has been removed in version {signature.removed_in}."
            )
        if op_type == "_FusedConv2D" and "TArgs" not in attrs:  # before 2.11, all had the type of the input
            attrs["TArgs"] = (attrs.get("T"),) * sum(name[:1] != "^" for name in proto.input[2:])
        complete = complete_attributes(signature, attrs)
        if is_call:
            stored = {name: value for name, value in attrs.items() if name not in signature.attrs}
            stored["f"] = FunctionRef(op_type, {name: complete[name] for name in signature.attrs})
        else:
            implied = signature.derivable(complete)
            stored = {name: value for name, value in complete.items() if name not in implied}
            self._modernise(op_type, location.node, stored)
        inputs, outputs = signature.input_dtypes(complete), signature.output_dtypes(complete)
        if dtypes.UNKNOWN in (*inputs, *outputs):
            raise InvalidArgumentError("one of its types is DT_INVALID")
        return Node(location, kind, stored | placement, signature, complete, inputs, outputs, recorded)

    def _modernise(self, op_type: str, name: str, attrs: Attributes) -> None:
        """Spell out what depends on the graph's version or on the node's name, neither of which an operation has."""
        if op_type == "Placeholder" and self.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS:
            attrs["shape"] = PartialShape(attrs["shape"].dims or None)
        elif op_type in VARIABLES:
            attrs["shared_name"] = attrs["shared_name"] or name


def complete_attributes(signature: Signature, attrs: Mapping[str, Any]) -> Attributes:
    """`attrs` with the defaults, checked against `signature`."""
    specs = signature.attrs
    for name, value in attrs.items():
        if name in specs:
            check_attribute_type(specs[name], value)
    complete = {**signature.defaults, **attrs}
    check_attributes(signature, complete)
    for name in signature.type_attrs:
        if name not in specs:
            raise InvalidArgumentError(f"{signature.name} does not declare its attr '{name}'")
        if specs[name].type == "int" and not 0 <= complete[name] <= _MOST_TENSORS_IN_A_LIST:
            raise InvalidArgumentError(f"the attr '{name}' cannot count {complete[name]} tensors")
        if specs[name].type == "int":
            limits.check("nodes", complete[name], f"the attr '{name}' counts {{}} tensors")
    return complete


def _read_signature(proto: Proto) -> Signature:
    specs = {attr.name: AttributeSpec(attr.name, attr.type) for attr in proto.attr}

    def argument(arg: Proto) -> Argument:
        for name, kind in ((arg.type_attr, "type"), (arg.number_attr, "int"), (arg.type_list_attr, "list(type)")):
            if name and specs.get(name) != AttributeSpec(name, kind):
                raise InvalidArgumentError(f"the function {proto.name} has no attr '{name}' of type {kind}")
        dtype = None if arg.type_attr or arg.type_list_attr else dtypes.from_number(arg.type)
        return Argument(arg.name, dtype, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)

    defaults = {a.name: read_attribute(a.default_value, {}) for a in proto.attr if a.HasField("default_value")}
    inputs, outputs = tuple(map(argument, proto.input_arg)), tuple(map(argument, proto.output_arg))
    return Signature(proto.name, inputs, outputs, specs, defaults, proto.is_stateful)
