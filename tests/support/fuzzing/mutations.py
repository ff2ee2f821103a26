"""Changes to graphs, to their text and to their feeds, which keep enough in order to get past the parser."""

import contextlib
import re

import numpy as np
from google.protobuf.message import DecodeError

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln.dialects.tf.tensors import read_tensor, write_tensor
from support.op_draws import DRAWS

_INTEGERS = [
    0,
    0,
    1,
    -1,
    -1,
    2,
    -2,
    3,
    7,
    64,
    -100,
    1000,
    2**16,
    2**31 - 1,
    -(2**31),
    2**40,
    2**62 + 1,
    2**63 - 1,
    -(2**63),
]
_FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("nan"), float("inf"), float("-inf")]
_WORDS = [b"", b"SAME", b"VALID", b"EXPLICIT", b"NCHW", b"NHWC", b"REFLECT", b"ab,bc->", b"(", b"%s", b"\xff\0"]
_DTYPE_NUMBERS = [*range(25), 101]
_TEXT_TYPES = ["f32", "i64", "i1", "f16", "!tf_type.string", "!tf_type.variant", "!tf_type.resource", "!tf_type.f32ref"]
_TEXT_SHAPES = ["", "*x", "?x", "?x?x", "0x", "1x", "3x", "1000x2x", f"{2**40}x"]
_TEXT_ATTRIBUTES = [
    ", binds = 1",
    ', value = "v"',
    ", f = @main",
    ", T = f32, N = 3",
    ", operandSegmentSizes = [-1, 9]",
]
MOST_FED_ELEMENTS = 10_000


def mutate(data, rng):
    try:
        graph = message_class("GraphDef").FromString(data)
    except DecodeError:
        return data
    if rng.random() < 0.15:
        with contextlib.suppress(gk.errors.OpError):
            text = gk.convert_graph_def(graph, rng.choice(["prune-graph", "tf-standard-pipeline"]))
            return _mutate_text(text, rng).encode()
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


def _mutate_text(text, rng):
    """Unlike a GraphDef, text declares the type of every value, and may lie."""
    pattern, choices = rng.choice([
        (r"(?<=tensor<)[\d?*x]*x(?=[^<>]*>)|(?<=tensor<)(?=[a-z!])", _TEXT_SHAPES),
        (r"(?<=[<x])(?:[fi]\d+|!tf_type\.\w+)(?=>)", _TEXT_TYPES),
        (r"(?<![\w%#.])-?\d+(?![\w.])", _INTEGERS),
        (r"(?<![ \n])%\w+|(?<=, )%\w+", re.findall(r"%\w+", text)),
        (r"(?=[}]>)", _TEXT_ATTRIBUTES),
    ])  # fmt: skip
    if not (matches := list(re.finditer(pattern, text))):
        return text
    old, new = rng.choice(matches), str(rng.choice(choices))
    if "tensor" in pattern or choices is _TEXT_TYPES:  # so that the uses of a value agree with its definition
        return re.sub(pattern, lambda match: new if match[0] == old[0] else match[0], text)
    return text[: old.start()] + new + text[old.end() :]


def _mutate_wiring(nodes, node, rng):
    match rng.randrange(5):
        case 0:
            node.op = rng.choice(sorted(DRAWS))
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(nodes).name + rng.choice(["", "", ":1"])
        case 2:
            _mutate_list(node.input, [f"^{rng.choice(nodes).name}", rng.choice(nodes).name], rng)
        case 3:  # an attribute that means something on another op, or inside the compiler
            other = rng.choice(nodes)
            if other is not node and other.attr:
                name = rng.choice(sorted(other.attr))
                node.attr[rng.choice([name, "binds", "value", "f", "handler"])].CopyFrom(other.attr[name])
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
        value_types = value.list.type if value.HasField("list") else []
        value_types[:] = [new if number == old else number for number in value_types]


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
    if isinstance(array, np.ndarray) and 0 < array.size < MOST_FED_ELEMENTS and rng.random() < 0.5:
        tensor.Clear()
        write_tensor(tensor, with_other_elements(array, rng))
    else:
        tensor.ClearField("tensor_content")
        _mutate_shape(tensor.tensor_shape, rng)


def with_other_elements(array, rng):
    array, kind = array.copy(), array.dtype.kind
    for _ in range(rng.choice([1, 1, 2, 3]) if array.size else 0):
        chosen = rng.choice(_WORDS if kind == "O" else _INTEGERS if kind in "biu" else _FLOATS)
        with np.errstate(all="ignore"):
            chosen = np.array(chosen, object if kind == "O" else None).astype(array.dtype)
        array.reshape(-1)[rng.randrange(array.size)] = chosen[()]
    return array
