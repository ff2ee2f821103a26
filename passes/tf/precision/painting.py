"""Decides which vertices of one function become 16-bit, in the steps that TensorFlow's Grappler takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.precision_lists import ALLOW, CLEAR, DENY, INFER, MODES, WITHOUT_KERNEL
from graphkiln.ir.core import Operation
from graphkiln.ir.references import function_references
from graphkiln.ir.types import DType
from graphkiln.passes.tf.precision.tensor_lists import find_clusters
from graphkiln.passes.tf.precision.type_graph import TypeGraph, Vertex, flood


@dataclass(frozen=True)
class Policy:
    mode: str
    """One of `MODES`."""
    lists: Mapping[str, str]
    """The list that each op type is on."""
    keep: Sequence[str] = ()
    """Patterns for the names of nodes that stay float32."""
    infer_follows_allow: bool = True
    weights_only: bool = False

    @property
    def dtype(self) -> DType:
        return MODES[self.mode]

    @property
    def changes_types(self) -> bool:
        """Whether tensors become 16-bit floats. Otherwise only the products' insides change."""
        return self.dtype.is_float and not self.weights_only


class Painting:
    """`painted` has the vertices to convert and `denied` those that must not be, each with the reason."""

    def __init__(self, ops: Sequence[Operation], policy: Policy, held: Mapping[Operation, str]) -> None:
        """`held` has the nodes that may not change, with the reason."""
        self.graph = TypeGraph(ops)
        self.painted: dict[Vertex, str] = {}
        self.denied: dict[Vertex, str] = {}
        self._policy, self._held = policy, held
        self._clusters = find_clusters(ops, self.graph)
        roots = [vertex for vertex in self._on(ALLOW) if vertex.op not in held]
        self._paint(roots, "on the allow list")
        for cluster in self._clusters:
            if cluster.escapes or any(vertex.op in held for vertex in cluster.vertices):
                self.denied.update(dict.fromkeys(cluster.vertices, "its list is shared with float32 code"))
        self._deny_downstream()
        self._match_lists()
        self._paint_between(roots)
        if policy.infer_follows_allow:
            self._paint_followers()
        self._paint_clear_neighbours()
        for vertex in roots:
            if not vertex.takes(policy.dtype) or function_references(vertex.op):
                del self.painted[vertex]
        self._match_lists()
        self._match_back_edges()
        self._retarget_casts()

    def why_not(self, vertex: Vertex) -> str:
        """The reason that a vertex stays float32."""
        if reason := self._held.get(vertex.op) or self.denied.get(vertex):
            return reason
        if self._list_of(vertex) is None:
            return "on no list"
        return "not next to a 16-bit op" if vertex.takes(self._policy.dtype) else "has no 16-bit form"

    def _list_of(self, vertex: Vertex) -> str | None:
        return self._policy.lists.get(vertex.op_type)

    def _on(self, *lists: str) -> list[Vertex]:
        return [vertex for vertex in self.graph.vertices if self._list_of(vertex) in lists]

    def _may_paint(self, vertex: Vertex, *lists: str) -> bool:
        return (
            self._list_of(vertex) in lists
            and vertex not in self.denied
            and vertex.op not in self._held
            and vertex.takes(self._policy.dtype)
            and not function_references(vertex.op)  # a function keeps its signature
        )

    def _may_flood(self, vertex: Vertex, *lists: str) -> bool:
        return self._may_paint(vertex, *lists) and vertex.op_type not in WITHOUT_KERNEL[self._policy.dtype]

    def _paint(self, vertices: Iterable[Vertex], reason: str) -> None:
        for vertex in vertices:
            self.painted.setdefault(vertex, reason)

    def _deny_downstream(self) -> None:
        """A clear op is denied only on the way to an op that computes, so that a cast can come as early as possible."""
        exposed = flood(self._on(DENY, INFER), lambda v: v.sources, lambda v: self._list_of(v) == CLEAR)
        for vertex in flood(self._on(DENY), lambda v: v.targets, lambda v: v in exposed and v not in self.denied):
            self.denied[vertex] = "on the deny list" if self._list_of(vertex) == DENY else "follows a deny op"

    def _paint_between(self, roots: Sequence[Vertex]) -> None:
        after = flood(roots, lambda v: v.targets, lambda v: self._may_flood(v, INFER, CLEAR))
        self._paint(flood(roots, lambda v: v.sources, after.__contains__), "between allow ops")

    def _paint_followers(self) -> None:
        """One sweep in the order of the nodes, not a fixed point, because that is what TensorFlow does."""
        for vertex in self._on(INFER):
            follows = any(source in self.painted for source in vertex.sources)
            if follows and self._may_paint(vertex, INFER) and not any(v in self.denied for v in vertex.sources):
                self._paint([vertex], "follows a 16-bit op")

    def _paint_clear_neighbours(self) -> None:
        def enters(vertex: Vertex) -> bool:
            return self._may_flood(vertex, CLEAR) and not _reads_reference_variable(vertex.op)

        self._paint(flood(self.painted, lambda v: (*v.sources, *v.targets), enters), "does no rounding of its own")

    def _match_lists(self) -> None:
        for cluster in self._clusters:
            if any(vertex in self.denied for vertex in cluster.vertices):
                for vertex in cluster.vertices:
                    self.painted.pop(vertex, None)
                    self.denied.setdefault(vertex, "its list is shared with float32 code")
            elif any(vertex in self.painted for vertex in cluster.vertices):
                self._paint(cluster.vertices, "its list holds 16-bit values")

    def _match_back_edges(self) -> None:
        """There can be no Cast between a NextIteration and its Merge."""
        for step in (vertex for vertex in self.graph.vertices if vertex.op_type == "NextIteration"):
            if step.targets and all(merge in self.painted for merge in step.targets):
                self._paint([step], "closes a 16-bit loop")
            else:
                for vertex in (step, *step.targets):
                    self.painted.pop(vertex, None)

    def _retarget_casts(self) -> None:
        for value, vertex in self.graph.of_result.items():
            if vertex.op_type == "Cast" and vertex.op not in self._held:
                uses = [(user, i) for user in value.users for i, x in enumerate(user.operands) if x is value]
                if uses and all(self.graph.of_operand.get(use) in self.painted for use in uses):
                    self._paint([vertex], "only 16-bit ops use it")


def _reads_reference_variable(op: Operation) -> bool:
    """Such an Identity is the read itself, which a Cast in front of it would move."""
    source: Operation | None = op
    while source is not None and op_type_of(source) == "Enter":
        source = source.operands[0].op
    variable = source.operands[0].op if source is not None and op_type_of(source) == "Identity" else None
    return variable is not None and op_type_of(variable) in ("Variable", "VariableV2")
