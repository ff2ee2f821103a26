"""The structure of a `tf.graph`: what each node needs, and an order in which nodes can run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal

from graphkiln.dialects.tf.kinds import TfOp, op_type_of
from graphkiln.dialects.tf.signatures import LEGACY_CALL
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError

ENTRY_FUNCTION = "tf.entry_function"
"""The attribute of an entry point that names its `inputs`, `outputs` and `control_outputs`, joined by commas."""

CALLS = frozenset({LEGACY_CALL, "PartitionedCall", "StatefulPartitionedCall"})
"""The ops that do nothing but call the function `f`."""

VARIABLES = frozenset({"VarHandleOp", "Variable", "VariableV2"})

DATAFLOW_OPS = frozenset(
    {"LoopCond", "ControlTrigger", "_SwitchN"}
    | {prefix + name for prefix in ("", "Ref") for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration")}
)
"""TensorFlow 1's control flow, which has a meaning only inside a graph."""


def entry_names(function: Function, role: Literal["inputs", "outputs"]) -> list[str]:
    """The names of a function's arguments or results; numbered ones if it does not say."""
    count = len(function.arguments if role == "inputs" else function.results)
    declared = function.attrs.get(ENTRY_FUNCTION)
    text = declared.get(role) if isinstance(declared, dict) else None
    names = text.split(",") if isinstance(text, str) and text else []
    return names if len(names) == count else [f"{role[:-1]}_{position}" for position in range(count)]


def dataflow_type(op: Operation) -> str:
    """`Switch` for a Switch or a RefSwitch, and so on; empty for a node that is not control flow."""
    op_type = op_type_of(op)
    return op_type.removeprefix("Ref") if op_type in DATAFLOW_OPS else ""


def is_reference(value: Value) -> bool:
    """Whether `value` is a TensorFlow 1 variable itself, rather than what it held at some time."""
    op = value.op
    signature = op.kind.signature if op is not None and isinstance(op.kind, TfOp) else None
    if signature is None or value.index >= len(signature.outputs):
        return False
    return signature.outputs[value.index].is_ref


def producers(op: Operation) -> Iterator[Operation]:
    """The nodes of its own region whose results or control tokens `op` takes."""
    return (v.op for v in op.operands if v.op is not None and v.op.parent is op.parent)


def needed_by(roots: Iterable[Operation]) -> set[Operation]:
    """`roots` and all that they depend on."""
    needed = set(roots)
    pending = list(needed)
    while pending:
        for producer in producers(pending.pop()):
            if producer not in needed:
                needed.add(producer)
                pending.append(producer)
    return needed


def erase_all(ops: Collection[Operation]) -> None:
    """Erase operations that nothing else uses, though they may use each other."""
    for op in ops:
        op.set_operands(())
    for op in ops:
        op.erase()


def remove_unneeded_nodes(region: Region, must_run: Callable[[Operation], bool]) -> None:
    needed = needed_by([region.terminator, *filter(must_run, region)])
    erase_all([op for op in region if op not in needed])


def topological_order(region: Region) -> list[Operation]:
    """The nodes, each after those it takes from, but for loops' back edges. Nodes already in order stay so."""
    placed: dict[Operation, None] = {}
    for root in region:
        if root in placed:
            continue
        path = {root: producers(root)}
        stack = [root]
        while stack:
            op = stack[-1]
            for producer in path[op]:
                if producer in placed or (dataflow_type(producer) == "NextIteration" and dataflow_type(op) == "Merge"):
                    continue
                if producer in path:
                    length = len(stack) - stack.index(producer)
                    raise InvalidArgumentError(f"{length} nodes in a cycle", producer.location)
                path[producer] = producers(producer)
                stack.append(producer)
                break
            else:
                del path[stack.pop()]
                placed[op] = None
    return list(placed)
