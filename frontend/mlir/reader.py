"""A model given as MLIR text. Its inputs and outputs are those of `@main`; no inner tensor has a name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import ENTRY_FUNCTION, entry_names
from graphkiln.dialects.tf.kinds import GRAPH, data_operands, tf_kind
from graphkiln.dialects.tf.size import check_size
from graphkiln.frontend.mlir.file import MlirFile, parse
from graphkiln.frontend.mlir.trust import require_trust
from graphkiln.frontend.names import canonical_name
from graphkiln.frontend.ports import Port, find_port, given_shape, pinned_value
from graphkiln.frontend.saved import CONSTANTS, SavedPort
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import Reader
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError
from graphkiln.ir.references import remove_unused_functions
from graphkiln.ir.types import TensorType, fits, format_shape


def _load(file: MlirFile, selection: Selection, permissions: Permissions) -> LoadedModel:
    if file.saved and selection.state == "all":
        raise InvalidArgumentError(f"{file.label}: a .kiln file is one function, not a graph; use graphkiln.load")
    if selection.init or selection.targets:
        raise InvalidArgumentError(f"{file.label}: MLIR text has no nodes to run by name")
    parts = load_mlir(
        file, selection.signature, selection.inputs, selection.outputs, selection.shapes, selection.constants
    )
    require_trust(parts[0], file, permissions.trust_ir)
    return LoadedModel(*parts, file.format, file.saved)


READER = Reader(MlirFile, parse, _load)


def parse_mlir(file: MlirFile) -> Module:
    from graphkiln.dialects.prim import builder  # noqa: F401 - its kinds register themselves
    from graphkiln.ir.text.parser import parse_module  # lark is slow to import, and most sources do not need it

    folder = {CONSTANTS: file.saved.constants} if file.saved else file.path.parent if file.path else None
    module = parse_module(file.text, file.label, folder=folder)
    check_size(module)
    return module


def ports_of(function: Function, role: Literal["inputs", "outputs"]) -> list[Port]:
    values = function.arguments if role == "inputs" else function.results
    named = zip(entry_names(function, role), values)
    return [Port(name, canonical_name(name), value.tensor_type.erased()) for name, value in named]


def load_mlir(
    file: MlirFile,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    shapes: Mapping[str, Sequence[int | None] | None],
    constants: Mapping[str, Any],
) -> tuple[Module, list[Port], list[Port]]:
    module = parse_mlir(file)
    main = _choose_main(module, signature, file.label)
    arguments = list(main.arguments)
    offered, given = ports_of(main, "inputs"), ports_of(main, "outputs")
    if file.saved:
        offered, given = _as_saved(offered, file.saved.inputs), _as_saved(given, file.saved.outputs)
    if shapes or constants:
        if not all(op.name.startswith(("tf.", "func.")) for op in module.walk()):
            raise InvalidArgumentError(f"{file.label}: shapes and constants apply only to text of the tf dialect")
        for name, extents in shapes.items():
            _refine(arguments[find_port(offered, name, "shapes")], name, extents)
    pinned = {find_port(offered, name, "constants"): (name, value) for name, value in constants.items()}
    for position, (name, value) in pinned.items():
        _pin(main, arguments[position], name, value)
    free = [position for position in range(len(arguments)) if position not in pinned]
    order = free if inputs is None else [find_port(offered, name, "inputs") for name in inputs]
    if sorted(order) != free:
        expected = ", ".join(offered[position].name for position in free)
        raise InvalidArgumentError(f"{file.label}: the inputs must be exactly {expected}, in any order")
    main.body.arguments = [arguments[position] for position in order]
    for position, argument in enumerate(main.arguments):
        argument.index = position
    chosen = range(len(given)) if outputs is None else [find_port(given, name, "outputs") for name in outputs]
    main.body.terminator.set_operands([main.results[position] for position in chosen])
    for graph in (op for op in main.body if op.kind is GRAPH):
        for result, fetched in zip(graph.results, data_operands(graph.regions[0].terminator)):
            result.type = fetched.type
    main.attrs[ENTRY_FUNCTION] = {
        "inputs": ",".join(inputs or (offered[position].name for position in order)),
        "outputs": ",".join(outputs or (given[position].name for position in chosen)),
        "control_outputs": "",
    }
    remove_unused_functions(module)
    return (
        module,
        _selected([offered[position] for position in order], inputs, main.arguments),
        _selected([given[position] for position in chosen], outputs, main.results),
    )


def _as_saved(ports: Sequence[Port], saved: Sequence[SavedPort]) -> list[Port]:
    if len(ports) != len(saved):
        raise DataLossError(f"the file names {len(saved)} tensors where its function has {len(ports)}")
    return [replace(port, **names._asdict()) for port, names in zip(ports, saved)]


def _selected(ports: Sequence[Port], names: Sequence[str] | None, values: Sequence[Value]) -> list[Port]:
    """Each under the name that the user gave it."""
    named = zip(ports, names or [port.name for port in ports], values)
    return [replace(port, name=name, type=value.tensor_type.erased()) for port, name, value in named]


def _choose_main(module: Module, name: str | None, label: str) -> Function:
    """Make `main` the public function called `name`; by default `main` itself, or the only one."""
    public = [function.name for function in module.entry_points() if function.name != "init"]
    wanted = name or ("main" if "main" in module.functions or len(public) != 1 else public[0])
    if wanted not in module.functions:
        found = ", ".join(f"@{name}" for name in public) or "none"
        raise NotFoundError(f"{label}: there is no function @{wanted}; its public ones (signatures) are: {found}")
    if wanted != "main":
        module.functions["main"] = module.functions[wanted].clone()
        module.main.name = "main"
    for function in module.functions.values():
        function.private = function.name != "main" and (function.private or function.name != "init")
    return module.main


def _refine(argument: Value, name: str, extents: Sequence[int | None] | None) -> None:
    """Types inside the function were inferred from the argument's, so it can only become more specific."""
    shape, declared = given_shape(name, extents), argument.tensor_type.shape
    if shape is not None and declared is not None:
        if not fits(shape, declared):
            raise InvalidArgumentError(f"'{name}' has the shape {format_shape(declared)}, not {format_shape(shape)}")
        shape = tuple(old if isinstance(old, int) else new for old, new in zip(declared, shape))
    argument.type = TensorType(declared if shape is None else shape, argument.dtype)


def _pin(main: Function, argument: Value, name: str, value: Any) -> None:
    dtype = dtypes.base_dtype(argument.dtype)
    array = pinned_value(name, value, TensorType(argument.tensor_type.shape, dtype))
    first = main.body.first
    region = first.regions[0] if first is not None and first.kind is GRAPH else main.body
    constant = Operation(tf_kind("Const"), (), [TensorType(array.shape, dtype)], {"value": array})
    argument.replace_uses(region.insert(constant, region.first).result)
