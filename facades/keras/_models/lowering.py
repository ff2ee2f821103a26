"""Traces a model into the tf dialect, for `gk.compile` and the commands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphkiln import ops
from graphkiln._composites import parts_of as value_parts
from graphkiln._spec import TensorSpec, spec_of, type_of
from graphkiln._tracing.composite_specs import SparseTensorSpec, assemble, parts_of
from graphkiln._tracing.export import frozen_module
from graphkiln._tracing.function import Function
from graphkiln.dialects.tf.graph import ENTRY_FUNCTION
from graphkiln.frontend.keras.reading import KerasFile
from graphkiln.frontend.names import canonical_name, near_names
from graphkiln.frontend.ports import SPARSE_PARTS, Port, find_port, given_shape, pinned_value, ragged_parts
from graphkiln.frontend.selection import LoadedModel, Selection
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError
from graphkiln.ir.types import TensorType
from graphkiln.keras._core.scopes import calling
from graphkiln.keras._core.structures import flat
from graphkiln.keras._core.symbolic import KerasTensor
from graphkiln.keras._models.graph import Graph, names_of
from graphkiln.keras._models.loading import model_of
from graphkiln.keras._models.network import Network


def load(file: KerasFile, selection: Selection) -> LoadedModel:
    """Any of the model's own layers may be an output, or an input, by its name."""
    if selection.state == "all":  # a session opens
        selection = replace(selection, inputs=None, outputs=None)
    graph, inputs, outputs = _selected(_model(file, selection), selection)
    ports = [port for name, x in inputs.items() for port in _ports(name, x.type_spec)]
    types = [port.type for port in ports]
    for name, extents in selection.shapes.items():
        position = find_port(ports, name, "shapes")
        types[position] = _reshaped(types[position], name, extents)
    pinned = {}
    for name, value in selection.constants.items():
        position = find_port(ports, name, "constants")
        pinned[position] = pinned_value(name, value, types[position])
    free = [Port(p.name, p.tensor, type_) for n, (p, type_) in enumerate(zip(ports, types)) if n not in pinned]
    names: list[str] = []

    def predict(*arguments: Any) -> list[Any]:
        rest = iter(arguments)
        parts = (ops.constant(pinned[n]) if n in pinned else next(rest) for n in range(len(ports)))
        with calling.set(training=False):
            results = graph.run([_assembled(x.type_spec, parts) for x in inputs.values()])
        named = [item for name, y in zip(outputs, results) for item in _named_parts(name, y)]
        names[:] = [name for name, _ in named]
        return [y for _, y in named]

    module = frozen_module(Function(predict, [spec_of(port.type) for port in free]).get_concrete_function())
    for op in module.walk():  # the line that called the compiler says nothing about a layer
        op.location = op.location._replace(file="", line=0)
    results = [Port(name, canonical_name(name), y.tensor_type) for name, y in zip(names, module.main.results)]
    module.main.attrs[ENTRY_FUNCTION] = {"inputs": ",".join(port.name for port in free), "outputs": ",".join(names)}
    return LoadedModel(module, free, results, file.format)


def _model(file: KerasFile, selection: Selection) -> Network:
    """It stays with the file, so that all of a session's functions have the same state."""
    if isinstance(file.live, Network) and not selection.weights:
        return file.live
    if file.config is None and isinstance(file.live, Network):
        raise InvalidArgumentError(f"{file.label} is in memory, so it takes no weights=; call its load_weights")
    model: Network = model_of(file, selection.custom_objects, selection.weights, with_training=False)
    file.live = file.live if selection.weights else model
    return model


def _selected(model: Network, selection: Selection) -> tuple[Graph, dict[str, KerasTensor], list[str]]:
    whole = model._as_graph()
    own_inputs = dict(zip(names_of(whole.inputs), flat(whole.inputs)))
    is_opaque = model._graph is None and not isinstance(whole.outputs, dict)
    names = [f"output_{n + 1}" for n, _ in enumerate(flat(whole.outputs))] if is_opaque else names_of(whole.outputs)
    own_outputs = dict(zip(names, flat(whole.outputs)))
    known = {x.name: x for x in reversed([*flat(whole.inputs), *flat(whole.outputs)])}
    for node in whole.nodes:
        for position, y in enumerate(node.outputs):
            known.setdefault(f"{node.layer.name}:{position}" if position else node.layer.name, y)

    def tensor(name: str, own: dict[str, KerasTensor], role: str) -> KerasTensor:
        offered = known | own_inputs | own_outputs | own
        if (found := offered.get(name, offered.get(name.removesuffix(":0")))) is None:
            raise NotFoundError(f"'{name}' in {role} is not a layer of the model{near_names(name, list(offered))}")
        return found

    wanted = list(selection.outputs or own_outputs)
    results = [tensor(name, own_outputs, "outputs") for name in wanted]
    if selection.inputs is None:
        graph = Graph(list(own_inputs.values()), results)
        used = {id(x) for x in (*results, *(x for node in graph.nodes for x in node.inputs))}
        inputs = {name: x for name, x in own_inputs.items() if selection.outputs is None or id(x) in used}
    else:
        given = dict.fromkeys(
            name if name in known else _whole(name) for name in (*selection.inputs, *selection.constants)
        )
        inputs = {name: tensor(name, own_inputs, "inputs") for name in given}
    return Graph(list(inputs.values()), results), inputs, wanted


def _whole(name: str) -> str:
    """The name of a sparse or ragged input, from that of a part."""
    stem, _, part = name.rpartition(".")
    return stem if part in SPARSE_PARTS or part == "flat_values" or part.startswith("row_splits_") else name


def _ports(name: str, spec: Any) -> list[Port]:
    parts = parts_of(spec)
    if isinstance(spec, TensorSpec):
        names = [name]
    elif isinstance(spec, SparseTensorSpec):
        names = [f"{name}.{part}" for part in SPARSE_PARTS]
    else:
        names, parts = [f"{name}.{part}" for part in ragged_parts(spec.ragged_rank)], [parts[0], *parts[:0:-1]]
    return [Port(name, canonical_name(name), type_of(part)) for name, part in zip(names, parts)]


def _assembled(spec: Any, tensors: Iterator[Any]) -> Any:
    """Ports have a ragged tensor's outermost splits first, and a spec has them last."""
    parts = [next(tensors) for _ in parts_of(spec)]
    return assemble(spec, iter(parts if isinstance(spec, SparseTensorSpec) else [parts[0], *parts[:0:-1]]))


def _named_parts(name: str, value: Any) -> list[tuple[str, Any]]:
    parts = value_parts(value)
    return [(name, value)] if parts is None else [(f"{name}.{part}", x) for part, x in parts.items()]


def _reshaped(type_: TensorType, name: str, extents: Sequence[int | None] | None) -> TensorType:
    """The layers are traced anew, so the shape may differ from the saved one wherever their weights allow it."""
    shape = given_shape(name, extents)
    return type_ if shape is None else TensorType(shape, type_.dtype)
