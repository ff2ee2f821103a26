"""The operations of the `tf` dialect: one kind for each TensorFlow op, and the graph that holds them.

Any TensorFlow op may have trailing operands and one trailing result of type `CONTROL`, which stand for control
edges. Attributes that follow from the operand and result types (`T`, `N`) are not stored; see `resolved_attrs`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.effects import effects_of
from graphkiln.dialects.tf.signatures import Argument, AttributeSpec, Signature, element_kind, signature_of
from graphkiln.ir.attributes import Attributes, FunctionRef, OpaqueTensor, PartialShape
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind, Trait, kind_named, register_dialect, register_kind
from graphkiln.ir.references import function_references
from graphkiln.ir.types import CONTROL, DType, OpaqueType, TensorType

_SHAPES_OF_RESULTS = {
    "InfeedDequeue": "shape",
    "InfeedDequeueTuple": "shapes",
    **dict.fromkeys(
        ("IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard", "OptionalGetValue"),
        "output_shapes",
    ),
}

_ATTRIBUTE_CLASSES: dict[str, Any] = {
    "string": str,
    "int": (int, np.integer),
    "float": (float, np.floating),
    "bool": bool,
    "type": DType,
    "shape": PartialShape,
    "tensor": (np.ndarray, OpaqueTensor),
    "func": FunctionRef,
}


class TfOp(OpKind):
    """A TensorFlow op. `signature` is None for one that TensorFlow does not register."""

    may_bind = False

    def __init__(self, name: str) -> None:
        self.op_type = name.removeprefix("tf.")
        self.signature = signature = signature_of(self.op_type)
        self.effects = effects_of(self.op_type)
        self.has_own_effects = self.effects not in Effect.CALLS_PYTHON  # alone, that is a callback declared stateless
        calls = signature is not None and signature.calls_functions
        super().__init__(name, Trait.NONE if self.has_own_effects or calls else Trait.PURE)

    def is_inherent(self, attribute: str) -> bool:
        return self.signature is not None and attribute in self.signature.attrs

    def complete(self, op: Operation) -> None:
        """TensorFlow's own text leaves out the shapes that result types show. Quantised constants may be protos."""
        if self.signature is None or not op.results:
            return
        types = [result.type for result in op.results if isinstance(result.type, TensorType)]
        if self.op_type == "VarHandleOp" and types and (held := dtypes.held_type(types[0].dtype)):
            op.attrs = {"dtype": held.dtype, "shape": PartialShape(held.shape)} | op.attrs
        if self.op_type == "Const" and isinstance(value := op.attrs.get("value"), OpaqueTensor):
            from graphkiln.dialects.tf.tensors import unpacked  # only now, since a saved model needs no protobuf

            op.attrs["value"] = unpacked(value)
        if name := _SHAPES_OF_RESULTS.get(self.op_type):
            shapes = tuple(PartialShape(type_.shape) for type_ in types)
            op.attrs.setdefault(name, shapes if self.signature.attrs[name].type != "shape" or not shapes else shapes[0])

    def verify(self, op: Operation) -> None:
        operands, results = data_operands(op), data_results(op)
        if any(is_control(value) for value in (*operands, *results)) or len(op.results) > len(results) + 1:
            raise InvalidArgumentError("Control dependencies must come after regular dependencies")
        if op.regions:
            raise InvalidArgumentError(f"{self.name} has no regions")
        if self.signature is None:
            return
        for name, value in op.attrs.items():
            if name in self.signature.attrs:
                check_attribute_type(self.signature.attrs[name], value)
        attrs = resolved_attrs(op)
        check_attributes(self.signature, attrs)
        for what, values, expected in (
            ("Input", operands, self.signature.input_dtypes(attrs)),
            ("Output", results, self.signature.output_dtypes(attrs)),
        ):
            for position, (value, dtype) in enumerate(zip(values, expected)):
                found = dtypes.element_of(value.type)
                if found != dtype and dtypes.UNKNOWN not in (found, dtype):
                    raise InvalidArgumentError(
                        f"{what} {position} of {self.op_type} was passed {dtypes.tf_name(found)}"
                        f" incompatible with expected {dtypes.tf_name(dtype)}"
                    )
        if self.op_type == "Const":
            _verify_constant(op)


def _verify_constant(op: Operation) -> None:
    value, type_ = op.attrs["value"], op.result.tensor_type
    same_dtype = value.dtype == (type_.dtype if isinstance(value, OpaqueTensor) else type_.dtype.numpy)
    extents = zip(value.shape if type_.shape is None else type_.shape, value.shape)
    same_rank = type_.shape is None or len(type_.shape) == len(value.shape)
    if not (same_dtype and same_rank) or any(isinstance(dim, int) and dim != size for dim, size in extents):
        raise InvalidArgumentError("the value of a Const does not have the type of its result")


def check_attribute_type(spec: AttributeSpec, value: Any) -> None:
    kind = element_kind(spec.type)
    is_list = kind != spec.type
    items = value if isinstance(value, tuple) else (value,)
    if is_list != isinstance(value, tuple) or not all(isinstance(item, _ATTRIBUTE_CLASSES[kind]) for item in items):
        raise InvalidArgumentError(f"the attr '{spec.name}' must have the type '{spec.type}'")


def check_attributes(signature: Signature, attrs: Attributes) -> None:
    """Check that every declared attribute is among these well-typed ones, and within its limits."""
    for name, spec in signature.attrs.items():
        if name not in attrs:
            raise InvalidArgumentError(f"NodeDef missing attr '{name}' from Op<name={signature.name}>")
        value = attrs[name]
        if spec.allowed:
            for item in value if isinstance(value, tuple) else (value,):
                if item not in spec.allowed and item != dtypes.UNKNOWN:
                    raise InvalidArgumentError(
                        f"Value for attr '{name}' of {_spell(item)} is not in the list of allowed values: "
                        + ", ".join(map(_spell, spec.allowed))
                    )
        if spec.minimum is not None:
            what, size = ("Length", len(value)) if isinstance(value, tuple) else ("Value", value)
            if size < spec.minimum:
                raise InvalidArgumentError(
                    f"{what} for attr '{name}' of {size} must be at least minimum {spec.minimum}"
                )


def _spell(value: str | DType) -> str:
    return dtypes.tf_name(value) if isinstance(value, DType) else f'"{value}"'


class _Graph(OpKind):
    """Nodes in any order, cycles included. Those that `tf.fetch` needs are run."""

    def verify(self, op: Operation) -> None:
        if op.operands or len(op.regions) != 1 or op.regions[0].arguments:
            raise InvalidArgumentError("tf.graph has no operands, and one region with no arguments")
        fetch = op.regions[0].last
        if fetch is None or fetch.kind is not FETCH:
            raise InvalidArgumentError("tf.graph must end with tf.fetch")
        if [value.type for value in data_operands(fetch)] != [result.type for result in op.results]:
            raise InvalidArgumentError("the results of tf.graph must have the types of the tensors that it fetches")


class _Fetch(OpKind):
    """The results of a graph, then the control tokens of the nodes that must run as well."""

    def verify(self, op: Operation) -> None:
        if op.parent is None or op.parent.parent is None or op.parent.parent.kind is not GRAPH:
            raise InvalidArgumentError("tf.fetch belongs at the end of a tf.graph")


GRAPH = _Graph("tf.graph", Trait.GRAPH | Trait.PURE)
FETCH = _Fetch("tf.fetch", Trait.TERMINATOR)
register_kind(GRAPH)
register_kind(FETCH)
register_dialect("tf", TfOp)


def tf_kind(op_type: str) -> TfOp:
    """The kind for an op type such as `AddV2`."""
    kind = kind_named(f"tf.{op_type}")
    if not isinstance(kind, TfOp):
        raise InvalidArgumentError(f"'{op_type}' cannot be the type of a node")
    return kind


def op_type_of(op: Operation) -> str:
    """`AddV2` for a `tf.AddV2`; empty for what is not a TensorFlow op."""
    return op.kind.op_type if isinstance(op.kind, TfOp) else ""


def graph_of(function: Function) -> Operation | None:
    """The `tf.graph` that is the function's body, if it has not been flattened."""
    first = function.body.first
    return first if first is not None and first.kind is GRAPH and first.next is function.body.last else None


def is_control(value: Value) -> bool:
    return isinstance(value.type, OpaqueType) and value.type == CONTROL


def data_operands(op: Operation) -> tuple[Value, ...]:
    end = len(op.operands)
    while end and is_control(op.operands[end - 1]):
        end -= 1
    return op.operands[:end]


def control_operands(op: Operation) -> tuple[Value, ...]:
    return op.operands[len(data_operands(op)) :]


def data_results(op: Operation) -> list[Value]:
    return op.results[:-1] if op.results and is_control(op.results[-1]) else op.results[:]


def control_result(op: Operation) -> Value:
    """The token that says `op` has run, which is added if it has none yet."""
    return op.results[-1] if op.results and is_control(op.results[-1]) else op.add_result(CONTROL)


def resolved_attrs(op: Operation) -> Attributes:
    """Every attribute of `op`: the defaults, those that its types imply, and the explicit ones."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    if signature is None:
        return dict(op.attrs)
    inputs = [dtypes.element_of(value.type) for value in data_operands(op)]
    outputs = [dtypes.element_of(value.type) for value in data_results(op)]
    return signature.defaults | op.attrs | signature.derive(op.attrs, inputs, outputs)


def drop_undeclared_attrs(module: Module) -> None:
    """TensorFlow ignores them, whereas a lowering that serves several ops would take them for a sibling's."""
    for op in module.walk():
        if op.attrs and isinstance(op.kind, TfOp) and op.kind.signature is not None:
            for name in op.attrs.keys() - op.kind.signature.attrs.keys():
                if name.isidentifier() and not name.startswith("_") and name != "device":
                    del op.attrs[name]


def grouped_operands(op: Operation) -> list[Value | list[Value]]:
    """One entry for each declared input: a value, or a list of them."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    return _grouped(op, data_operands(op), None if signature is None else signature.inputs)


def grouped_results(op: Operation) -> list[Value | list[Value]]:
    """One entry for each declared output: a value, or a list of them."""
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    return _grouped(op, data_results(op), None if signature is None else signature.outputs)


def _grouped(op: Operation, values: Sequence[Value], declared: Sequence[Argument] | None) -> list[Value | list[Value]]:
    if declared is None or not any(argument.length_attr for argument in declared):
        return list(values)
    attrs, start = resolved_attrs(op), 0
    groups: list[Value | list[Value]] = []
    for argument in declared:
        count = argument.count(attrs)
        groups.append(list(values[start : start + count]) if argument.length_attr else values[start])
        start += count
    return groups


def own_effects(op: Operation) -> Effect:
    """Those of an operation that has not been lowered, apart from those of the functions that it calls."""
    if isinstance(op.kind, TfOp):
        return op.kind.effects
    if op.name.startswith("batch."):
        return Effect.BATCHES
    return Effect.WRITES if op.name.startswith("queue.") else Effect.NONE


class Effects:
    """Tells which operations of a module may have effects, looking into the functions that they call."""

    def __init__(self, module: Module) -> None:
        callers: dict[str, list[str]] = {}
        pending = []
        for function in module.functions.values():
            for op in function.body.walk():
                if op.kind.is_pure:
                    continue
                if self._has_own(op):
                    pending.append(function.name)
                for reference in function_references(op):
                    callers.setdefault(reference.name, []).append(function.name)
        self._functions: set[str] = set()
        while pending:
            if (name := pending.pop()) not in self._functions:
                self._functions.add(name)
                pending += callers.get(name, ())

    @staticmethod
    def _has_own(op: Operation) -> bool:
        if isinstance(op.kind, TfOp):
            return op.kind.has_own_effects
        return Trait.TERMINATOR not in op.kind.traits

    def of(self, op: Operation) -> bool:
        """Whether running `op` may do more than compute its results."""
        if op.kind.is_pure:
            return any(self.of(inner) for region in op.regions for inner in region)
        return self._has_own(op) or any(ref.name in self._functions for ref in function_references(op))
