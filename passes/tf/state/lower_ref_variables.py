"""The `lower-ref-variables` pass, after which there is only one kind of variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.callers import Caller, caller_of
from graphkiln.dialects.tf.kinds import TfOp, op_type_of, resolved_attrs, tf_kind
from graphkiln.dialects.tf.lowering.outline import KEEP_WHOLE
from graphkiln.dialects.tf.signatures import Signature, signature_of
from graphkiln.dialects.tf.variables import IS_LOCAL, IS_REF, MAY_RESHAPE
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions
from graphkiln.ir.types import TensorType

_HANDLE = TensorType((), dtypes.RESOURCE)
REF_VARIABLES = ("Variable", "VariableV2", "TemporaryVariable")
_ALIASES = ("Identity", "RefIdentity")
# Any other op on references has a twin that is named with "Resource" in front.
_TWINS = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "DestroyTemporaryVariable": "ReadVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}


@register_pass("lower-ref-variables")
def lower_ref_variables(module: Module) -> None:
    """Turn TensorFlow 1's reference variables into resource variables, in flattened functions.

    An op that takes a reference as a plain tensor reads the variable when it runs. So does the user of an `Identity`
    of one, since in TensorFlow that shares the variable's buffer and sees later updates.
    """
    owners = [f for f in module.functions.values() if any(op_type_of(op) in REF_VARIABLES for op in f.body)]
    for function in owners:
        _lower(module, function.body, {})
    if owners:
        remove_unused_functions(module)


def _lower(module: Module, body: Region, handles: dict[Value, Value]) -> None:
    """`handles` has the handle for each value that is a reference."""
    replaced: list[Operation] = []
    for op in body:
        b, op_type = Builder(body, op, op.location), op_type_of(op)
        if op_type in REF_VARIABLES:
            handles[op.result] = _declare(b, op)
            if op_type == "TemporaryVariable":
                _start_as_zeros(b, handles[op.result])
                module.attrs[KEEP_WHOLE] = True
        elif handles.keys().isdisjoint(op.operands):
            continue
        elif op_type in _ALIASES:
            handles[op.result] = handles[op.operands[0]]
        elif ref_count := _leading_refs(op):
            _update(b, op, ref_count, handles)
        else:
            if op_type and (caller := caller_of(op)) and caller.can_enter(op, module):
                _pass_inwards(module, op, caller, handles)
            op.set_operands(_read_all(b, op.operands, handles))
            continue
        replaced.append(op)
    for op in reversed(replaced):
        op.erase()


def _pass_inwards(module: Module, op: Operation, caller: Caller, handles: dict[Value, Value]) -> None:
    """Give a branch or a loop handles, since it may write the variables, or read only those that are initialised."""
    first = caller.first_argument
    positions = [i for i, value in enumerate(op.operands[first:]) if value in handles]
    if caller.is_loop:  # the others only give a carried value its start
        positions = [i for i in positions if _hands_back(module.function(op.attrs["body"].name), i)]
        for position in positions:
            op.results[position].replace_uses(op.operands[position])
            op.results[position].type = _HANDLE

    def taking_handles(attribute: str, reference: FunctionRef) -> Function:
        copy = module.function(reference.name).clone()
        inner = {copy.arguments[i]: Value(_HANDLE, None, i) for i in positions}
        copy.body.arguments = [inner.get(argument, argument) for argument in copy.arguments]
        if caller.is_loop and attribute == "body":
            results = [copy.arguments[i] if i in positions else value for i, value in enumerate(copy.results)]
            copy.body.terminator.set_operands(results)
        _lower(module, copy.body, inner)
        return copy

    if positions:
        caller.replace_callees(op, module, taking_handles)
        op.set_operands([handles[value] if i - first in positions else value for i, value in enumerate(op.operands)])


def _hands_back(body: Function, position: int) -> bool:
    """Whether this result of a loop's body is the same reference as its argument."""
    value = body.results[position]
    while value.op is not None and (op_type_of(value.op) in _ALIASES or _gives_reference(value.op)):
        value = value.op.operands[0]
    return value is body.arguments[position]


def _gives_reference(op: Operation) -> bool:
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    return signature is not None and bool(op.operands) and any(output.is_ref for output in signature.outputs)


def _declare(b: Builder, variable: Operation) -> Value:
    shape = variable.attrs["shape"]
    if op_type_of(variable) == "Variable" and shape.dims == ():  # the first version spelled "unknown" this way
        shape = PartialShape(None)
    attrs = {
        "container": variable.attrs.get("container", ""),
        "shared_name": variable.attrs.get("shared_name") or variable.location.node,
        "dtype": dtypes.element_of(variable.result.type),
        "shape": shape,
        IS_REF: True,
    }
    if variable.attrs.get(IS_LOCAL) or op_type_of(variable) == "TemporaryVariable":
        attrs[IS_LOCAL] = True
    return b.create(tf_kind("VarHandleOp"), (), [_HANDLE], attrs).result


def _start_as_zeros(b: Builder, handle: Value) -> None:
    declared = cast(Operation, handle.op).attrs
    if (shape := declared["shape"].dims) is None or DYNAMIC in shape:
        raise InvalidArgumentError("a TemporaryVariable needs a fully defined shape", b.location)
    zero = np.array(0 if declared["dtype"].is_numeric else b"", declared["dtype"].numpy)
    zeros = b.create(
        tf_kind("Const"), (), [TensorType(shape, declared["dtype"])], {"value": np.broadcast_to(zero, shape)}
    )
    b.create(tf_kind("AssignVariableOp"), [handle, zeros.result])


def _leading_refs(op: Operation) -> int:
    signature = op.kind.signature if isinstance(op.kind, TfOp) else None
    return sum(argument.is_ref for argument in signature.inputs) if signature else 0


def _read_all(b: Builder, values: Sequence[Value], handles: dict[Value, Value]) -> list[Value]:
    reads = {
        value: b.create(tf_kind("ReadVariableOp"), [handles[value]], [TensorType(None, value.dtype)]).result
        for value in dict.fromkeys(values)
        if value in handles
    }
    return [reads.get(value, value) for value in values]


def twin_of(op_type: str) -> Signature | None:
    """The op that does the same to a resource."""
    return signature_of(_TWINS.get(op_type, f"Resource{op_type}"))


def _update(b: Builder, op: Operation, ref_count: int, handles: dict[Value, Value]) -> None:
    op_type = op_type_of(op)
    twin = twin_of(op_type)
    targets = [handles[value] for value in op.operands[:ref_count] if value in handles]
    if twin is None or len(twin.inputs) != len(op.operands) or len(targets) < ref_count:
        raise UnimplementedError(f"{op_type} on a reference variable is not supported", op.location)
    attrs = {name: value for name, value in resolved_attrs(op).items() if name in twin.attrs.keys() - twin.type_attrs}
    if op_type == "Assign" and not attrs["validate_shape"] and targets[0].op is not None:
        targets[0].op.attrs[MAY_RESHAPE] = True
    operands = [*targets, *_read_all(b, op.operands[ref_count:], handles)]
    new = b.create(tf_kind(twin.name), operands, [result.type for result in op.results if twin.outputs], attrs)
    if new.results:
        op.result.replace_uses(new.result)
    else:  # the result is the reference again
        handles[op.result] = targets[0]
