"""Makes the functions of a SavedModel's object graph callable as part of its graph, over the same variables and tables.

A function's last arguments are objects that it captured. Nothing records which node stands for an object, so that is
read off the graph's own calls of such functions, and off its restore op, whose keys are paths among the objects.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf.graph import CALLS
from graphkiln.frontend.names import TensorName
from graphkiln.ir.errors import DataLossError, UnimplementedError

_SCOPE = "graphkiln.restored/"
_VALUE, _SLOT = "/.ATTRIBUTES/VARIABLE_VALUE", "/.OPTIMIZER_SLOT/"


def call_node(function: str) -> str:
    """Naming this node, or a result of it, as an output or a target adds it to the graph."""
    return _SCOPE + function


def argument_tensor(function: str, position: int) -> str:
    return f"{call_node(function)}/argument_{position}:0"


def add_calls(meta: Proto, names: Iterable[str]) -> bool:
    """Add those of `names` that `call_node` gave, and say whether there were any."""
    wanted = sorted({TensorName.parse(name).node for name in names if name.startswith(_SCOPE)})
    for node in wanted:
        _call(meta, node.removeprefix(_SCOPE))
    return bool(wanted)


def saved_object(meta: Proto, number: int) -> Proto:
    if not 0 <= number < len(meta.object_graph_def.nodes):
        raise DataLossError(f"the SavedModel's object graph is damaged: it has no object {number}")
    return meta.object_graph_def.nodes[number]


def children_of(saved: Proto) -> dict[str, int]:
    return {child.local_name: child.node_id for child in saved.children}


def tensors_of_objects(meta: Proto) -> dict[int, str]:
    """By an object's number, the tensor that is its handle, its value or its path."""
    objects, functions = meta.object_graph_def, {f.signature.name: f for f in meta.graph_def.library.function}
    tensors: dict[int, str] = {}
    for call in (node for node in meta.graph_def.node if node.op in CALLS and "f" in node.attr):
        callee, given = call.attr["f"].func.name, [name for name in call.input if not name.startswith("^")]
        if callee in objects.concrete_functions:
            tensors.update(zip(reversed(objects.concrete_functions[callee].bound_inputs), reversed(given)))
        elif call.name == meta.saver_def.restore_op_name and callee in functions:
            for key, position in _restored_arguments(functions[callee]):
                if position < len(given) and (number := _variable_at(meta, key)) is not None:
                    tensors[number] = given[position]
    for number, saved in enumerate(objects.nodes):
        if saved.HasField("constant"):
            tensors[number] = saved.constant.operation
        elif saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(meta.asset_file_def):
            tensors[number] = meta.asset_file_def[saved.asset.asset_file_def_index].tensor_info.name
    return tensors


def _call(meta: Proto, function: str, makers: Sequence[str] = ()) -> str:
    name, graph = call_node(function), meta.graph_def
    if any(node.name == name for node in graph.node):
        return name
    signature = next((f.signature for f in graph.library.function if f.signature.name == function), None)
    if signature is None or function not in meta.object_graph_def.concrete_functions or function in makers:
        raise DataLossError(f"the SavedModel's object graph is damaged: its function '{function}' is not defined")
    tensors, bound = tensors_of_objects(meta), meta.object_graph_def.concrete_functions[function].bound_inputs
    captured = [tensors.get(number) or _made_anew(meta, number, [*makers, function]) for number in bound]
    arguments = []
    for position, declared in enumerate(signature.input_arg[: len(signature.input_arg) - len(bound)]):
        arguments.append(argument_tensor(function, position))
        placeholder = graph.node.add(name=TensorName.parse(arguments[-1]).node, op="Placeholder")
        placeholder.attr["dtype"].type, placeholder.attr["shape"].shape.unknown_rank = declared.type, True
    call = graph.node.add(name=name, op="StatefulPartitionedCall", input=[*arguments, *captured])
    call.attr["f"].func.name = function
    for attr, side in (("Tin", signature.input_arg), ("Tout", signature.output_arg)):
        call.attr[attr].list.SetInParent()
        call.attr[attr].list.type.extend(argument.type for argument in side)
    return name


def _made_anew(meta: Proto, number: int, makers: Sequence[str]) -> str:
    """A table that no call in the graph takes. Its `shared_name` makes it the one that the checkpoint fills."""
    maker = children_of(saved_object(meta, number)).get("_create_resource")
    if maker is None or not (traces := saved_object(meta, maker).function.concrete_functions):
        raise UnimplementedError(f"the function '{makers[0]}' captures object {number}, which the graph does not hold")
    return _call(meta, traces[0], makers)


def _restored_arguments(restore: Proto) -> Iterator[tuple[str, int]]:
    """Each key of the checkpoint, with the position of the handle that gets its value."""
    nodes = {node.name: node for node in restore.node_def}
    positions = {argument.name: position for position, argument in enumerate(restore.signature.input_arg)}

    def source(node: Proto, operand: int) -> Proto | None:
        return nodes.get(node.input[operand].partition(":")[0]) if len(node.input) > operand else None

    for assign in (node for node in restore.node_def if node.op == "AssignVariableOp"):
        copy = source(assign, 1)
        if copy and copy.op == "Identity" and (read := source(copy, 0)) and (names := source(read, 1)):
            keys, port = names.attr["value"].tensor.string_val, TensorName.parse(copy.input[0]).port
            if port < len(keys) and assign.input[0] in positions:
                yield keys[port].decode(errors="replace"), positions[assign.input[0]]


def _variable_at(meta: Proto, key: str) -> int | None:
    def follow(path: str) -> int | None:
        number: int | None = 0
        for step in filter(None, path.split("/")):
            number = None if number is None else children_of(saved_object(meta, number)).get(_unescaped(step))
        return number

    path, _, of_slot = key.removesuffix(_VALUE).partition(_SLOT)
    owner, _, slot = of_slot.rpartition("/")
    variable, optimizer = follow(path), follow(owner)
    if not of_slot or optimizer is None:
        return None if of_slot else variable
    slots = saved_object(meta, optimizer).slot_variables
    numbers = {(s.original_variable_node_id, s.slot_name): s.slot_variable_node_id for s in slots}
    return numbers.get((variable, _unescaped(slot)))


def _unescaped(step: str) -> str:
    return re.sub(r"\.([.S])", lambda escape: "/" if escape[1] == "S" else ".", step)
