"""The pass `promote-variables`. It is for callers that hold the values, so no pipeline has it."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.gk import MAP
from graphkiln.dialects.tf.assembly import Assembler
from graphkiln.dialects.tf.graph import ENTRY_FUNCTION, entry_names
from graphkiln.dialects.tf.kinds import op_type_of, own_effects
from graphkiln.dialects.tf.lowering.outline import KEEP_WHOLE
from graphkiln.dialects.tf.variables import IS_LOCAL, VariableKey
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import reachable_functions
from graphkiln.ir.types import TensorType, static_bytes
from graphkiln.passes.tf.state.freeze_variables import handles_by_variable, is_read_only

_BY_ROWS = ("ResourceSparseApply", "ResourceScatter")
_ACCESSES = ("ReadVariableOp", "Assign", "ResourceApply", *_BY_ROWS)
_MOST_BYTES_COPIED = 1 << 20
"""Copying this much takes about as long as the host calls of a small step."""
_HARMLESS = Effect.READS_VARIABLE | Effect.WRITES_VARIABLE | Effect.RANDOM | Effect.CHECKS


class Promoted(NamedTuple):
    """`main` takes the values of `read` after its own arguments, and gives those of `written` after its own results."""

    read: list[VariableKey]
    written: list[VariableKey]


@register_pass("promote-variables")
def promote_and_name(module: Module) -> None:
    """Make each variable an argument of `main`, and each that is written also a result. Run it after `tf-prepare`.

    The input has the variable's name, and the output has `/updated` after that. A variable stays if its shape is
    unknown or its handle goes elsewhere. All stay if the module has other state or a callback, or updates a large
    variable by rows.
    """
    main = module.main
    inputs, outputs = entry_names(main, "inputs"), entry_names(main, "outputs")
    read, written = promote_variables(module)
    if read:
        main.attrs[ENTRY_FUNCTION] = main.attrs.get(ENTRY_FUNCTION, {}) | {
            "inputs": ",".join([*inputs, *(key.name for key in read)]),
            "outputs": ",".join([*outputs, *(f"{key.name}/updated" for key in written)]),
        }


def promote_variables(module: Module) -> Promoted:
    """Promote the variables of a prepared module, if nothing else in it could see them or would mind running twice.

    Compiled code then reads a variable where it lies and writes its new value into a result, and calls no Python.
    """
    handles, main = handles_by_variable(module), module.main
    promoted = Promoted([], [])
    if not handles or any(own_effects(op) not in _HARMLESS for op in module.walk()):
        return promoted
    if any(_is_large_and_updated_by_rows(op) for ops in handles.values() for op in ops):
        return promoted  # a result would be a copy of all of it
    # No new value can come out of the body of a map, or the condition of a loop.
    closed = [ref.name for op in module.walk() if (ref := op.attrs.get("body" if op.kind is MAP else "cond"))]
    sealed = {module.function(name).body for name in reachable_functions(module, closed)}
    first, last = Assembler(main.body, main.body.first), Assembler(main.body, main.body.terminator)
    for key, ops in handles.items():
        type_ = TensorType(ops[0].attrs["shape"].dims, ops[0].attrs["dtype"])
        is_written = not is_read_only(ops)
        if not (type_.is_static and type_.dtype.is_numeric) or not is_read_only(
            op for op in ops if op.parent in sealed
        ):
            continue
        if not all(op_type_of(user).startswith(_ACCESSES) for op in ops for user in op.result.users):
            continue
        for op in ops:
            op.attrs[IS_LOCAL] = module.attrs[KEEP_WHOLE] = True
        first.results("AssignVariableOp", _copy(first, ops[0]), main.body.add_argument(type_))
        promoted.read.append(key)
        if is_written:
            main.body.terminator.add_operand(last.node("ReadVariableOp", _copy(last, ops[0]), dtype=type_.dtype))
            promoted.written.append(key)
    return promoted


def _is_large_and_updated_by_rows(handle: Operation) -> bool:
    size = static_bytes(TensorType(handle.attrs["shape"].dims, handle.attrs["dtype"]))
    return size > _MOST_BYTES_COPIED and any(op_type_of(user).startswith(_BY_ROWS) for user in handle.result.users)


def _copy(b: Assembler, handle: Operation) -> Value:
    return b.region.insert(handle.clone({}), b.before).result
