"""The `resolve-handles` pass, which shows which variable each read and write is about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphkiln.dialects.tf.callers import Caller, caller_of
from graphkiln.dialects.tf.datasets import captures, input_ranges
from graphkiln.dialects.tf.kinds import op_type_of, tf_kind
from graphkiln.dialects.tf.specialization import bind_arguments, constant_op
from graphkiln.dialects.tf.variables import handle_op, key_of
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions
from graphkiln.ir.types import TensorType

READS_FIRST = {"ResourceGather": "GatherV2", "ResourceGatherNd": "GatherNd", "VariableShape": "Shape"}


@register_pass("resolve-handles")
def resolve_handles(module: Module) -> None:
    """Put a `VarHandleOp` right in front of each use of a variable, also inside loops, branches and batched bodies.

    Ops that read a variable and compute from it become a `ReadVariableOp` and the plain op.
    """
    for op in [op for op in module.walk() if op_type_of(op) in READS_FIRST]:
        _read_first(op)
    if any(op_type_of(op) == "VarHandleOp" for op in module.walk()):
        for function in list(module.functions.values()):
            _Resolver(module).resolve(function, function.name)
        remove_unused_functions(module)


def _read_first(op: Operation) -> None:
    if op.parent is None or op.parent.parent is not None:  # still in a graph
        return
    b, op_type, handle = Builder(op.parent, op, op.location), op_type_of(op), handle_op(op.operands[0])
    dtype = op.result.dtype
    if op_type == "VariableShape":
        if handle is None:  # nothing tells the type of its elements
            return
        dtype = handle.attrs["dtype"]
    operands = [b.create(tf_kind("ReadVariableOp"), op.operands[:1], [TensorType(None, dtype)]).result]
    operands += op.operands[1:]
    attrs = {}
    if op_type == "ResourceGather":
        attrs["batch_dims"] = op.attrs.get("batch_dims", 0)
        operands.append(op.parent.insert(constant_op(np.array(attrs["batch_dims"], np.int32)), op).result)
    op.replace_with(b.create(tf_kind(READS_FIRST[op_type]), operands, [op.result.type], attrs).results)


class _Resolver:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._active: set[str] = set()

    def resolve(self, function: Function, origin: str) -> None:
        """`origin` names the function that this one is a copy of."""
        self._active.add(origin)
        for op in function.body:
            if any(map(handle_op, op.operands)):
                op_type = op_type_of(op)
                if op_type in ("Identity", "IdentityN"):
                    op.replace_with(op.operands)
                elif caller := caller_of(op):
                    self._pass_inwards(op, caller)
                elif op_type == "VariableShape":
                    _read_first(op)
                else:
                    self._show_captures(op)
        for handle in [op for op in function.body if op_type_of(op) == "VarHandleOp"]:
            handle.attrs["shared_name"] = key_of(handle).name
            for user in list(handle.result.users):
                if user.parent is not None:
                    own = user.parent.insert(handle.clone({}), user).result
                    user.set_operands([own if value is handle.result else value for value in user.operands])
            handle.erase()
        self._active.discard(origin)

    def _pass_inwards(self, op: Operation, caller: Caller) -> None:
        if not caller.can_enter(op, self._module) or any(ref.name in self._active for ref in caller.callees(op)):
            return
        first = caller.first_argument
        handles = {i: handle for i, value in enumerate(op.operands[first:]) if (handle := handle_op(value))}
        made: dict[str, Function] = {}
        if caller.is_loop:
            handles, made["body"] = self._invariant_handles(op.attrs["body"], handles)
            _drop_loop_results(op, made["body"], handles)
        caller.replace_callees(op, self._module, lambda name, ref: made.get(name) or self._with_handles(ref, handles))
        op.attrs.pop("_read_only_resource_inputs", None)  # positions among the old operands
        op.set_operands([value for i, value in enumerate(op.operands) if i - first not in handles])

    def _show_captures(self, op: Operation) -> None:
        """A dataset's function may run long after this call, so the op keeps its handles, and they are not frozen."""
        for name, group in captures(op):
            reference, operands = op.attrs[name], [op.operands[i] for i in input_ranges(op).get(group, ())]
            if reference.is_defined and reference.name not in self._active and any(map(handle_op, operands)):
                copy = self._module.function(reference.name).clone()
                for argument, operand in zip(reversed(copy.arguments), reversed(operands)):
                    if handle := handle_op(operand):
                        argument.replace_uses(copy.body.insert(handle.clone({}), copy.body.first).result)
                self.resolve(copy, reference.name)
                op.attrs[name] = replace(reference, name=self._module.add(copy).name)

    def _with_handles(self, reference: FunctionRef, handles: Mapping[int, Operation]) -> Function:
        copy = bind_arguments(self._module.function(reference.name), handles)
        self.resolve(copy, reference.name)
        return copy

    def _invariant_handles(
        self, body: FunctionRef, handles: dict[int, Operation]
    ) -> tuple[dict[int, Operation], Function]:
        """Those that the body hands back unchanged, found by assuming that all are until that proves true."""
        while True:
            copy = self._with_handles(body, handles)
            kept = {i: handle for i, handle in handles.items() if _names(copy.results[i], handle)}
            if len(kept) == len(handles):
                return handles, copy
            handles = kept


def _names(value: Value, handle: Operation) -> bool:
    other = handle_op(value)
    return other is not None and key_of(other) == key_of(handle)


def _drop_loop_results(loop: Operation, body: Function, handles: Mapping[int, Operation]) -> None:
    returned = body.results
    body.body.terminator.set_operands([value for i, value in enumerate(returned) if i not in handles])
    for position, handle in handles.items():
        loop.results[position].replace_uses(handle.result)
        if (inner := returned[position].op) is not None and not inner.result.users:
            inner.erase()
    loop.results = [result for result in loop.results if result.index not in handles]
    for index, result in enumerate(loop.results):
        result.index = index
    if shapes := loop.attrs.get("output_shapes"):
        loop.attrs["output_shapes"] = tuple(shape for i, shape in enumerate(shapes) if i not in handles)
