"""The pass `auto-mixed-precision`."""

from __future__ import annotations

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from graphkiln.dialects.tf.dtypes import element_of
from graphkiln.dialects.tf.kinds import GRAPH, data_results, op_type_of
from graphkiln.dialects.tf.precision_lists import (
    ALLOW,
    CLEAR,
    DENY,
    INFER,
    MODES,
    mode_named,
    op_lists,
    require_mode_suits,
)
from graphkiln.ir.core import Function, Module, Operation
from graphkiln.ir.kinds import Trait
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import function_references
from graphkiln.ir.types import F32, DType, TensorType
from graphkiln.passes.tf.precision.marking import Mark, mark, unmark, usual_mark
from graphkiln.passes.tf.precision.painting import Painting, Policy
from graphkiln.passes.tf.precision.rewriting import rewrite
from graphkiln.passes.tf.precision.scopes import kept_nodes, matches

NodeKey: TypeAlias = tuple[str, int]
"""A function's name and a position in it. It names the same node in every clone of a module."""


class Decision(NamedTuple):
    """What became of one node that had float32 operands or results."""

    key: NodeKey
    name: str
    op_type: str
    precision: str
    reason: str

    @property
    def converted(self) -> bool:
        return self.precision != "float32"


@dataclass
class Report:
    policy: Policy
    repeat: Callable[[Module], Report]
    """Does the same to another copy of the module."""
    decisions: list[Decision] = field(default_factory=list)
    casts: Counter[DType] = field(default_factory=Counter)
    error: float | None = None
    """The largest relative error on the guard's samples, if there were any."""

    @property
    def converted(self) -> frozenset[NodeKey]:
        return frozenset(decision.key for decision in self.decisions if decision.converted)


@register_pass("auto-mixed-precision")
def auto_mixed_precision(
    module: Module,
    *,
    dtype: str = "float16",
    allow: tuple[str, ...] = (),
    infer: tuple[str, ...] = (),
    deny: tuple[str, ...] = (),
    clear: tuple[str, ...] = (),
    remove: tuple[str, ...] = (),
    keep_float32: tuple[str, ...] = (),
    infer_follows_allow: bool = True,
    weights_only: bool = False,
) -> None:
    """Run the float32 ops that gain from it, and their neighbours, in `float16` or `bfloat16`.

    It makes the choices of TensorFlow's Grappler, one function at a time. Inputs, outputs, variables and the
    signatures of functions keep their types. For `int8`, `int16` or `weights-only`, it gives the products an attribute
    for `quantize` instead. [Mixed precision](amp.md) explains the options.
    """
    require_mode_suits(mode := mode_named(dtype), weights_only=weights_only, has_samples=False)
    lists = op_lists(MODES[mode], {ALLOW: allow, INFER: infer, DENY: deny, CLEAR: clear}, remove)
    policy = Policy(mode, lists, keep_float32, infer_follows_allow, weights_only)
    warn_of_no_effect(module, policy, (convert if policy.changes_types else mark_products)(module, policy))


def convert(module: Module, policy: Policy, guarded: Collection[NodeKey] = ()) -> Report:
    """Rewrite `module`, leaving the `guarded` nodes in float32."""
    report = Report(policy, functools.partial(convert, policy=policy, guarded=guarded))
    unmark(module.walk())
    for function, ops, held in list(_functions(module, policy)):
        keys = {op: (function.name, position) for position, op in enumerate(ops)}
        held |= {op: "the guard found it unsafe" for op, key in keys.items() if key in guarded}
        painting = Painting(ops, policy, held)
        decisions: dict[Operation, Decision] = {}
        for vertex in painting.graph.vertices:
            op, reason = vertex.op, painting.painted.get(vertex)
            if reason or op not in decisions:
                precision = policy.mode if reason else "float32"
                decisions[op] = _decision(keys[op], op, precision, reason or painting.why_not(vertex))
        report.decisions += decisions.values()
        report.casts += rewrite(function, ops, painting, policy.dtype)
    return report


def mark_products(module: Module, policy: Policy, marks: Mapping[NodeKey, Mark] | None = None) -> Report:
    """Give each product that may change its one of `marks`, or else the policy's precision."""
    report = Report(policy, functools.partial(mark_products, policy=policy, marks=marks))
    for function, ops, held in _functions(module, policy):
        for position, op in enumerate(ops):
            if F32 in (element_of(y.type) for y in data_results(op) if isinstance(y.type, TensorType)):
                key = function.name, position
                given = Mark("float32", held[op]) if op in held else (marks or {}).get(key) or usual_mark(op, policy)
                mark(op, given)
                report.decisions.append(_decision(key, op, given.precision, given.reason))
    return report


def _decision(key: NodeKey, op: Operation, precision: str, reason: str) -> Decision:
    return Decision(key, op.location.node or op.location.describe(), op_type_of(op), precision, reason)


def warn_of_no_effect(module: Module, policy: Policy, report: Report) -> None:
    for pattern in policy.keep:
        if not any(matches(op.location.node, pattern) for op in module.walk()):
            warnings.warn(f"mixed precision: no node's name matches '{pattern}'", stacklevel=2)
    if not report.converted:
        reasons = [d.reason.partition(" (")[0] for d in report.decisions if policy.lists.get(d.op_type) == ALLOW]
        why = "it has no float32 op of the allow list, such as MatMul or Conv2D"
        if reasons:
            why = f"each op of the allow list stays float32 ({'; '.join(dict.fromkeys(reasons))})"
        warnings.warn(f"mixed precision converted nothing{_into(policy)}: {why}", stacklevel=2)


def _into(policy: Policy) -> str:
    return ", and the model stays float32" if policy.mode == "auto" else f" to {policy.mode}"


def _functions(module: Module, policy: Policy) -> Iterator[tuple[Function, list[Operation], dict[Operation, str]]]:
    """Each function that a model's calls run, its nodes, and those of them that may not change."""
    reached = [function for function in module.entry_points() if function.name != "init"]
    nodes: dict[Function, list[Operation]] = dict.fromkeys(reached, [])  # noqa: RUF024 - each is replaced below
    held: dict[Operation, str] = {}
    for function in reached:
        nodes[function] = [op for op in function.body.walk() if op.kind is not GRAPH]
        held |= kept_nodes(nodes[function], policy.keep)
        for callee in (module.function(ref.name) for op in nodes[function] for ref in function_references(op)):
            if callee not in nodes:
                nodes[callee] = []
                reached.append(callee)
    callers = list(held)
    for caller in callers:
        for reference in function_references(caller):
            inner = [op for op in nodes[module.function(reference.name)] if op not in held]
            held |= dict.fromkeys(inner, "called by a node that stays float32")
            callers += inner
    for function, ops in nodes.items():
        is_fetched = policy.changes_types and not function.private
        ends = (op for op in ops if is_fetched and Trait.TERMINATOR in op.kind.traits)
        fetched = {value.op: "fetched" for end in ends for value in end.operands if value.op is not None}
        yield function, ops, fetched | {op: held[op] for op in ops if op in held}
