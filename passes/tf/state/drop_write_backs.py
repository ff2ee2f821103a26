"""The `drop-write-backs` pass."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.ops.xla.modules import forwarded_operand
from graphkiln.ir.core import Module, Operation
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import reachable_functions
from graphkiln.passes.tf.state.freeze_variables import handles_by_variable


@register_pass("drop-write-backs")
def drop_write_backs(module: Module) -> None:
    """Drop the assignments to a variable, if each only stores what an `XlaCallModule` handed back unchanged.

    Keras on JAX exports batch statistics and seeds in this way. Without the assignments they are constants.
    """
    for entry in module.entry_points():  # one may restore what another only reads
        reached = Module({name: module.functions[name] for name in reachable_functions(module, [entry.name])})
        for handles in handles_by_variable(reached).values():
            writes = [op for handle in handles for op in handle.result.users if op_type_of(op) != "ReadVariableOp"]
            if all(op_type_of(op) == "AssignVariableOp" and _writes_back(op, handles) for op in writes):
                for op in writes:
                    op.erase()


def _writes_back(assignment: Operation, handles: list[Operation]) -> bool:
    value, is_from_jax = assignment.operands[1], False
    while (op := value.op) is not None:
        if op_type_of(op) in ("Identity", "IdentityN"):
            value = op.operands[value.index]
        elif op_type_of(op) == "XlaCallModule" and (position := forwarded_operand(op, value.index)) is not None:
            value, is_from_jax = op.operands[position], True
        else:
            return is_from_jax and op_type_of(op) == "ReadVariableOp" and op.operands[0].op in handles
    return False
