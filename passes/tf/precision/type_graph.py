"""The graph that is painted. A vertex is one type attribute of one node, and data edges join the vertices that type
their two ends. So paint does not cross a Cast, or reach the statistics of a batch norm.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import TfOp, data_operands, data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.signatures import Argument, Signature, signature_of
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.types import F32, DType

NEWER_VERSIONS = {"FusedBatchNorm": "FusedBatchNormV2", "FusedBatchNormGrad": "FusedBatchNormGradV2"}
"""Ops that have one type for everything, and the versions of them that keep statistics in float32."""


@dataclass(eq=False)
class Vertex:
    """`attr` is empty for the ports whose type is fixed."""

    op: Operation
    op_type: str
    attr: str
    allowed: tuple[DType, ...]
    sources: list[Vertex] = field(default_factory=list)
    targets: list[Vertex] = field(default_factory=list)

    def takes(self, dtype: DType) -> bool:
        return bool(self.attr) and (not self.allowed or dtype in self.allowed)


class TypeGraph:
    """Only float32 vertices are kept, since an edge has one type at both ends."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.vertices: list[Vertex] = []
        self.of_result: dict[Value, Vertex] = {}
        self.of_operand: dict[tuple[Operation, int], Vertex] = {}
        self.of_elements: dict[Operation, Vertex] = {}
        """The `element_dtype` of each op on a list of float32."""
        for op in ops:
            if isinstance(op.kind, TfOp) and op.kind.signature is not None:
                newer = signature_of(NEWER_VERSIONS.get(op.kind.op_type, ""))
                self._add(op, newer or op.kind.signature)
        for (op, position), vertex in self.of_operand.items():
            if source := self.of_result.get(op.operands[position]):
                connect(source, vertex)

    def _add(self, op: Operation, signature: Signature) -> None:
        attrs, own = {"U": F32} | resolved_attrs(op), dict[tuple[str, int], Vertex]()

        def vertex(attr: str, slot: int = 0) -> Vertex:
            if (attr, slot) not in own:
                allowed = signature.attrs[attr].allowed if attr else ()
                own[attr, slot] = Vertex(op, signature.name, attr, allowed)
                self.vertices.append(own[attr, slot])
            return own[attr, slot]

        for position, (value, key) in enumerate(zip(data_operands(op), _ports(signature.inputs, attrs))):
            if dtypes.element_of(value.type) == F32:
                self.of_operand[op, position] = vertex(*key)
        for value, key in zip(data_results(op), _ports(signature.outputs, attrs)):
            if dtypes.element_of(value.type) == F32:
                self.of_result[value] = vertex(*key)
        if op_type_of(op).removeprefix("Empty").startswith("TensorList") and attrs.get("element_dtype") == F32:
            self.of_elements[op] = vertex("element_dtype")


def _ports(arguments: Iterable[Argument], attrs: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for argument in arguments:
        for slot in range(argument.count(attrs)):
            yield (argument.type_list_attr, slot) if argument.type_list_attr else (argument.type_attr, 0)


def connect(source: Vertex, target: Vertex) -> None:
    source.targets.append(target)
    target.sources.append(source)


def flood(
    roots: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]], enters: Callable[[Vertex], bool]
) -> set[Vertex]:
    """`roots`, and what can be reached from them through vertices that may be entered."""
    reached = set(roots)
    pending = list(reached)
    while pending:
        for vertex in neighbours(pending.pop()):
            if vertex not in reached and enters(vertex):
                reached.add(vertex)
                pending.append(vertex)
    return reached
