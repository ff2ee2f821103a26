"""From a graph and the user's choice of inputs and outputs to a module whose `main` computes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf.kinds import drop_undeclared_attrs
from graphkiln.frontend.names import TensorName, near_names
from graphkiln.frontend.ports import Port, find_port, given_shape, pinned_value
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import Reader
from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile, parse
from graphkiln.frontend.tensorflow.graph_index import GraphIndex
from graphkiln.frontend.tensorflow.importer import Entry
from graphkiln.frontend.tensorflow.meta_graph import SignatureDef, select_graph, select_signature
from graphkiln.frontend.tensorflow.object_graph import add_calls
from graphkiln.frontend.tensorflow.restore import import_with_state
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import TensorType


def _load(file: TensorFlowFile, selection: Selection, permissions: Permissions) -> LoadedModel:
    graph, meta = select_graph(file, selection.tags)
    if meta is not None and add_calls(meta, [*(selection.outputs or ()), *selection.targets]):
        graph = GraphIndex(meta.graph_def)
    is_guessed = selection.outputs is None
    chosen = select_signature(file, meta, selection.signature, required=is_guessed)
    main = choose_entry(
        graph, chosen, selection.inputs, selection.outputs, selection.shapes, selection.constants, selection.targets
    )
    if meta is not None and file.kind == SAVED_MODEL and chosen is None and is_guessed:
        _reject_saver(file, graph, meta, main)
    if not main.outputs and not main.targets and is_guessed:
        raise InvalidArgumentError(f"{file.label}: the graph has no node with a result to compute")
    module = import_with_state(
        file, graph, meta, [main], selection.init or (), state=selection.state, allow_read=permissions.allow_read
    )
    drop_undeclared_attrs(module)
    return LoadedModel(
        module,
        [replace(port, type=value.tensor_type) for port, value in zip(main.inputs, module.main.arguments)],
        [replace(port, type=value.tensor_type) for port, value in zip(main.outputs, module.main.results)],
        file.format,
    )


READER = Reader(TensorFlowFile, parse, _load)


def _reject_saver(file: TensorFlowFile, graph: GraphIndex, meta: Proto, guessed: Entry) -> None:
    """Saving and restoring are all that the graph of a SavedModel from TensorFlow 2 does, but for its signatures."""
    filename = TensorName.parse(meta.saver_def.filename_tensor_name).node
    if filename in graph.needed([TensorName.parse(port.tensor) for port in guessed.outputs], (), ()):
        raise InvalidArgumentError(
            f"{file.label}: the SavedModel has no signature, so nothing says what to compute. Save it again with"
            " tf.saved_model.save(model, path, signatures=...), or name the outputs"
        )


def choose_entry(
    graph: GraphIndex,
    signature: SignatureDef | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    shapes: Mapping[str, Sequence[int | None] | None],
    constants: Mapping[str, Any],
    targets: Sequence[str] = (),
) -> Entry:
    """Resolve the user's names, and find the inputs and outputs that were left out."""
    input_keys, output_keys = (signature.inputs, signature.outputs) if signature else ({}, {})
    entry = Entry(targets=[graph.find_node(name, "Target") for name in targets])
    from_signature = outputs is None and signature is not None
    if outputs is None:
        outputs = list(output_keys) if signature else [] if targets else list(map(str, graph.likely_outputs()))
    entry.outputs = [_port(graph, name, output_keys, "Output") for name in _with_parts(outputs, output_keys)]
    pinned = [(_port(graph, name, input_keys, "Constant"), value) for name, value in constants.items()]
    entry.constants = {TensorName.parse(p.tensor): pinned_value(p.name, value, p.type) for p, value in pinned}
    if inputs is None:
        offered = [_port(graph, key, input_keys, "Input") for key in input_keys]
        offered = list({port.tensor: port for port in reversed(offered)}.values())[::-1]
        entry.inputs = [port for port in offered if TensorName.parse(port.tensor) not in entry.constants]
        needed = entry.needed(graph)
        if not from_signature:
            read = {str(TensorName.parse(text)) for name in needed for text in graph.protos[name].input}
            read.update(port.tensor for port in entry.outputs)
            entry.inputs = [port for port in entry.inputs if port.tensor in read]
        entry.inputs = [*entry.inputs, *(_port(graph, str(name), {}, "Input") for name in graph.placeholders(needed))]
    else:
        entry.inputs = [_port(graph, name, input_keys, "Input") for name in _with_parts(inputs, input_keys)]
    seen = set(map(str, entry.constants))
    for port in entry.inputs:
        if port.tensor in seen:
            raise InvalidArgumentError(f"the tensor {port.tensor} is fed more than once")
        seen.add(port.tensor)
    entry.inputs = _with_shapes(entry.inputs, shapes)
    return entry


def _with_parts(names: Sequence[str], keys: Mapping[str, str]) -> list[str]:
    """The key of a sparse or ragged tensor stands for those of its parts."""

    def parts(name: str) -> list[str]:
        return [] if name in keys else [key for key in keys if key.rpartition(".")[0] == name]

    return [part for name in names for part in parts(name) or [name]]


def _port(graph: GraphIndex, name: str, keys: Mapping[str, str], role: str) -> Port:
    if keys and name not in keys and TensorName.parse(name).node not in graph.protos:
        hint = near_names(name, [*keys, *graph.protos]) or f"; the signature has {', '.join(keys)}"
        raise InvalidArgumentError(f"{role} {name} was not found in graph{hint}")
    tensor = graph.find_tensor(keys.get(name, name), role)
    return Port(name, str(tensor), graph.type_when_fed(tensor))


def _with_shapes(inputs: Sequence[Port], shapes: Mapping[str, Sequence[int | None] | None]) -> list[Port]:
    """The shapes replace the graph's, as they do in TensorFlow's converter."""
    ports = list(inputs)
    for name, extents in shapes.items():
        position = find_port(ports, name, "shapes")
        port = ports[position]
        ports[position] = replace(port, type=TensorType(given_shape(name, extents), port.type.dtype))
    return ports
