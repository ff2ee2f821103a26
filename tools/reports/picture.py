"""Draws a model: as one self-contained page, or for Graphviz. Names are only ever data in either."""

from __future__ import annotations

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from importlib import resources
from itertools import count

from graphkiln._build import plan_model
from graphkiln._options import Options, Watcher
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import FETCH, GRAPH, data_results, is_control, op_type_of
from graphkiln.frontend.selection import LoadedModel, Selection
from graphkiln.ir.core import Function, Module, Operation, Value
from graphkiln.ir.errors import OpError
from graphkiln.ir.kinds import RETURN, Trait
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.text.printer import print_attribute, print_module, print_type
from graphkiln.ir.types import TensorType, format_shape
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.reports.survey import Survey

_TO_GRAPH = "prune-graph,flatten-graph,inline"
_LARGEST_CONSTANT_SHOWN = 16
_MOST_NESTED_CLUSTERS = 16


@dataclass
class Node:
    name: str
    op: str
    types: list[str]
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    controls: list[int] = field(default_factory=list)


@dataclass
class Kernel:
    nodes: list[int]
    ops: dict[str, int]
    types: list[str]


@dataclass
class Picture:
    title: str
    format: str
    nodes: list[Node]
    kernels: list[Kernel] = field(default_factory=list)
    stages: list[tuple[str, str]] = field(default_factory=list)
    """A pass's name, and the IR after it; empty if that is as before."""
    problem: str = ""


def picture(found: Survey, *, with_stages: bool) -> Picture:
    module = found.module.clone()
    try:
        run_passes(module, _TO_GRAPH)
        run_passes(module, "infer-shapes")
    except OpError:
        module = found.module  # the report says what is wrong, and the graph can still be drawn
    drawn = Picture(found.file.label, found.file.format, _nodes(module, found))
    if with_stages:
        _add_stages(drawn, found.loaded)
    return drawn


def _describe(value: Value) -> str:
    if not isinstance(value.type, TensorType):
        return print_type(value.type)
    return f"{dtypes.python_name(dtypes.base_dtype(value.dtype))} {format_shape(value.type.shape)}"


def _nodes(module: Module, found: Survey) -> list[Node]:
    nodes: list[Node] = []
    for function in module.functions.values():
        is_main = function is module.main
        scope = "" if is_main else f"@{function.name}/"
        numbers: dict[Value, int] = {}
        for position, argument in enumerate(function.arguments):
            name = found.inputs[position].name.removesuffix(":0") if is_main else f"argument {position}"
            numbers[argument] = len(nodes)
            nodes.append(Node(scope + name, "Input", [_describe(argument)]))
        ops = [op for op in function.body.walk() if op.kind not in (GRAPH, FETCH, RETURN)]
        numbers.update((result, len(nodes) + i) for i, op in enumerate(ops) for result in op.results)
        for op in ops:
            node = _node(op, scope + (op.location.node or f"{op.name} {len(nodes)}"))
            for operand in filter(numbers.__contains__, op.operands):
                (node.controls if is_control(operand) else node.inputs).append(numbers[operand])
            nodes.append(node)
        if is_main:
            for port, value in zip(found.outputs, _results(function)):
                nodes.append(Node(port.name.rpartition("/")[2], "Output", [_describe(value)], inputs=[numbers[value]]))
    return nodes


def _node(op: Operation, name: str) -> Node:
    attrs = {key: print_attribute(op.attrs[key], elide_above=_LARGEST_CONSTANT_SHOWN) for key in sorted(op.attrs)}
    return Node(name, op_type_of(op) or op.name, list(map(_describe, data_results(op))), attrs)


def _results(function: Function) -> Iterator[Value]:
    for value in function.results:
        graph = value.defined_by(GRAPH)
        yield value if graph is None else graph.regions[0].terminator.operands[value.index]


def _add_stages(drawn: Picture, loaded: LoadedModel) -> None:
    """Watches the compilation for this processor, up to the generation of code."""
    previous = ""

    def record(name: str, module: Module) -> None:
        nonlocal previous
        text = print_module(module, locations=True, elide_above=_LARGEST_CONSTANT_SHOWN)
        drawn.stages.append((name, "" if text == previous else text))
        previous = text

    record("import", loaded.module)
    try:
        module = plan_model(loaded, Selection(), Options(), Watcher(after_step=record)).module
    except OpError as error:
        drawn.problem = error.message
        return
    numbers = {node.name: number for number, node in enumerate(drawn.nodes)}
    numbers = {name.partition("/")[2]: n for name, n in numbers.items() if name.startswith("@")} | numbers
    for kernel in (op for op in module.main.body.walk() if op.name == "loop.kernel"):
        inner = [op for op in kernel.walk() if op is not kernel and Trait.TERMINATOR not in op.kind.traits]
        inner = [op for op in inner if op.operands]  # a constant may be shared by nodes far apart
        names = (leaf.node for op in inner for leaf in op.location.leaves())
        members = sorted({numbers[name] for name in names if name in numbers})
        ops = Counter(op.name.partition(".")[2] for op in inner)
        drawn.kernels.append(Kernel(members, dict(ops), list(map(_describe, kernel.results))))


def to_html(drawn: Picture) -> str:
    """The data goes in as compressed base 64, which keeps the page small and has no character that HTML acts on."""
    files = resources.files("graphkiln.tools.reports")
    data = base64.b64encode(gzip.compress(json.dumps(asdict(drawn)).encode(), 6, mtime=0)).decode()
    script = "".join(files.joinpath(name).read_text("utf-8") for name in ("page_layout.js", "page.js"))
    return files.joinpath("page.html").read_text("utf-8").replace("/*SCRIPT*/", script).replace("/*DATA*/", data)


def _dot_string(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(line.replace("\n", "\\\\n") for line in escaped) + '"'


def to_dot(drawn: Picture) -> str:
    """Name scopes are clusters."""
    lines = ["digraph model {", '  node [shape=box, style=rounded, fontname="sans-serif", fontsize=10];']
    scopes = [node.name.split("/", _MOST_NESTED_CLUSTERS) for node in drawn.nodes]
    opened: list[str] = []
    clusters = count()
    for number in sorted(range(len(scopes)), key=lambda number: scopes[number][:-1]):
        *scope, leaf = scopes[number]
        while opened != scope[: len(opened)]:
            opened.pop()
            lines.append("  " * (len(opened) + 1) + "}")
        for part in scope[len(opened) :]:
            opened.append(part)
            lines.append("  " * len(opened) + f"subgraph cluster_{next(clusters)} {{ label={_dot_string(part)};")
        node = drawn.nodes[number]
        lines.append("  " * (len(opened) + 1) + f"n{number} [label={_dot_string(leaf, node.op, *node.types)}];")
    lines += ["  " * depth + "}" for depth in range(len(opened), 0, -1)]
    for number, node in enumerate(drawn.nodes):
        lines += [f"  n{source} -> n{number};" for source in node.inputs]
        lines += [f"  n{source} -> n{number} [style=dashed];" for source in node.controls]
    return "\n".join([*lines, "}", ""])
