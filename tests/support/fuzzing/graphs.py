"""Takes mutated graphs from import to a run between guard pages."""

import contextlib
import math
import os
import random
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError

import graphkiln as gk
from graphkiln.backends.cpu import guard_pages
from graphkiln.dialects.tf.schema import message_class
from graphkiln.dialects.tf.tensors import read_tensor, write_tensor
from support import gpu_models
from support.graph_builder import Graph, endless_loop
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.graphs import add_draw

_INTEGERS = [0, 0, 1, -1, -1, 2, -2, 3, 7, 64, -100, 1000, 2**16, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("nan"), float("inf"), float("-inf")]
_WORDS = [b"", b"SAME", b"VALID", b"EXPLICIT", b"NCHW", b"NHWC", b"REFLECT", b"ab,bc->", b"(", b"%s", b"\xff\0"]
_DTYPE_NUMBERS = [*range(25), 101]
_MOST_FED_ELEMENTS = 10_000


def seeds():
    """A graph for each op that has a draw. GRAPHKILN_FUZZ_GRAPHS may name a folder of more."""
    graphs = [endless_loop().proto, gpu_models.lstm(width=4)[0]]
    for op_type, draw in sorted(DRAWS.items()):
        *operands, attrs = draw(Dice(op_type, 0))
        g = Graph()

        def constant(operand, g=g):
            array = np.asarray(operand.array if isinstance(operand, Fixed) else operand)
            return g.const(array, array.dtype)

        add_draw(g, op_type, operands, attrs, constant)
        graphs.append(g.proto)
    folder = os.environ.get("GRAPHKILN_FUZZ_GRAPHS")
    more = [path.read_bytes() for path in sorted(Path(folder).rglob("model.pb"))] if folder else []
    return [
        data for data in [graph.SerializeToString(deterministic=True) for graph in graphs] + more if len(data) < 20_000
    ]


def import_and_run(data):
    """The bytes also decide the target, which constants are fed instead, and how much of their shapes is known."""
    rng, feeds = random.Random(zlib.crc32(data)), {}
    with contextlib.suppress(DecodeError):
        share = rng.choice([0, 0.5, 1])
        for node in message_class("GraphDef").FromString(data).node:
            if node.op == "Const" and "value" in node.attr and rng.random() < share:
                value = read_tensor(node.attr["value"].tensor)
                if isinstance(value, np.ndarray) and value.size < _MOST_FED_ELEMENTS:
                    feeds[node.name] = value
            elif node.op == "Placeholder":
                feeds[node.name] = None
    blurred = rng.choice([lambda x: x.shape, lambda x: [None] * x.ndim, lambda x: [None] * x.ndim, lambda x: None])
    shapes = {name: blurred(value) for name, value in feeds.items() if value is not None}
    with mock.patch.dict(os.environ, {guard_pages.SETTING: rng.choice(["before", "after"])}):
        model = gk.compile(data, list(feeds), shapes=shapes, target=rng.choice(["cpu", "cpu", "reference"]), threads=1)
        for spec in model.inputs:
            if feeds.get(spec.name, 0) is None:
                shape = [2 if extent is None else extent for extent in spec.shape or ()]
                if math.prod(filter(None, shape)) > _MOST_FED_ELEMENTS or len(shape) > 32:
                    return
                feeds[spec.name] = np.full(shape, b"1" if spec.dtype == object else 1, spec.dtype)
        model.run(feeds, timeout=0.1)


def mutate(data, rng):
    try:
        graph = message_class("GraphDef").FromString(data)
    except DecodeError:
        return data
    for _ in range(rng.choice([1, 1, 2, 3])):
        nodes = rng.choice([graph.node, *(function.node_def for function in graph.library.function)])
        if nodes:
            node = rng.choice(nodes)
            attrs = sorted(name for name in node.attr if node.op != "Const" or name == "value")
            if attrs and rng.random() < 0.85:
                _mutate_attribute(node, rng.choice(attrs), rng)
            else:
                _mutate_wiring(nodes, node, rng)
    return graph.SerializeToString(deterministic=True)


def _mutate_wiring(nodes, node, rng):
    match rng.randrange(4):
        case 0:
            node.op = rng.choice(sorted(DRAWS))
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(nodes).name + rng.choice(["", "", ":1"])
        case 2:
            _mutate_list(node.input, [f"^{rng.choice(nodes).name}", rng.choice(nodes).name], rng)
        case _:
            _retype(nodes, rng)


def _retype(nodes, rng):
    """One type becomes another throughout, so that the graph stays consistent."""
    values = [node.attr[name] for node in nodes for name in sorted(node.attr)]
    old, new = rng.choice([value.type for value in values if value.type] or [0]), rng.choice(_DTYPE_NUMBERS)
    for value in values:
        if value.HasField("type") and value.type == old:
            value.type = new
        if value.HasField("tensor") and value.tensor.dtype == old:
            value.tensor.dtype = new
            value.tensor.ClearField("tensor_content")


def _mutate_attribute(node, name, rng):
    value = node.attr[name]
    choices = {"i": _INTEGERS, "f": _FLOATS, "b": [False, True], "s": _WORDS, "type": _DTYPE_NUMBERS}
    match next((field.name for field, _ in value.ListFields()), None):
        case kind if kind in choices:
            setattr(value, kind, rng.choice(choices[kind]))
        case "list":
            kind = next((kind for kind in choices if getattr(value.list, kind)), "i")
            _mutate_list(getattr(value.list, kind), choices[kind], rng)
        case "shape":
            _mutate_shape(value.shape, rng)
        case "tensor":
            _mutate_tensor(value.tensor, rng)
        case _:
            del node.attr[name]


def _mutate_list(items, choices, rng):
    if items and rng.random() < 0.7:
        items[rng.randrange(len(items))] = rng.choice(choices)
    elif items and rng.random() < 0.5:
        del items[rng.randrange(len(items))]
    else:
        items.append(rng.choice(choices))


def _mutate_shape(shape, rng):
    sizes = [dim.size for dim in shape.dim]
    _mutate_list(sizes, _INTEGERS, rng)
    del shape.dim[:]
    for size in sizes:
        shape.dim.add(size=size)


def _mutate_tensor(tensor, rng):
    try:
        array = read_tensor(tensor)
    except gk.errors.OpError:
        return
    if isinstance(array, np.ndarray) and 0 < array.size < _MOST_FED_ELEMENTS and rng.random() < 0.6:
        array, kind = array.copy(), array.dtype.kind
        with np.errstate(all="ignore"):
            chosen = rng.choice(_WORDS if kind == "O" else _INTEGERS if kind in "biu" else _FLOATS)
            array.reshape(-1)[rng.randrange(array.size)] = np.array(chosen, object if kind == "O" else None).astype(
                array.dtype
            )[()]
        tensor.Clear()
        write_tensor(tensor, array)
    else:
        tensor.ClearField("tensor_content")
        _mutate_shape(tensor.tensor_shape, rng)
