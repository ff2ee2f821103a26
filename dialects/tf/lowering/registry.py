"""The registry of lowerings: one function for each TensorFlow op, which says it in primitives."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.precisions import PRECISION
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.dialects.tf import ops
from graphkiln.dialects.tf.dtypes import with_plain_integers
from graphkiln.dialects.tf.kinds import TfOp, op_type_of, resolved_attrs
from graphkiln.dialects.tf.left_out import reasons_for
from graphkiln.dialects.tf.lowering.cells import Cells
from graphkiln.dialects.tf.precision_lists import NODE_PRECISION, NODE_RANGES
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.errors import InternalError, UnimplementedError
from graphkiln.ir.references import reachable_functions
from graphkiln.ir.types import F32, Type

F = TypeVar("F", bound=Callable[..., Any])


class TfBuilder(PrimBuilder):
    """What a lowering builds with: primitives, and the functions of the module."""

    module: Module
    op: Operation
    """The TensorFlow op that is being lowered."""
    branch: int | None = None
    """The number of the innermost branch that the op is in."""
    infers_types = False
    """Whether the results' types will be read as those of the op, and so must be exactly TensorFlow's."""

    @functools.cached_property
    def cells(self) -> Cells:
        """The TensorArrays and stacks."""
        return Cells(self)

    def emit(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
        node = self.op.attrs if primitive in (DOT, CONV, GATHER) and hasattr(self, "op") else {}
        if NODE_PRECISION in node and operands[0].dtype == F32:
            attrs[PRECISION] = tuple(node[name] for name in (NODE_PRECISION, NODE_RANGES) if name in node)
            if primitive is DOT and _has_weights_first(*operands):
                w, x = (self.transpose(matrix, (1, 0)) for matrix in operands)
                return self.transpose(super().emit(DOT, x, w, **attrs), (1, 0))
        return super().emit(primitive, *operands, **attrs)

    def call(self, callee: FunctionRef, arguments: Sequence[Value]) -> list[Value]:
        """Lower the body of a function here, and give its results."""
        raise NotImplementedError

    def host(self, handler: str, operands: Sequence[Value], types: Sequence[Type], **attrs: Any) -> list[Value]:
        attrs = {name: with_plain_integers(value) for name, value in attrs.items()}
        return super().host(handler, operands, with_plain_integers(tuple(types)), **attrs)


def _has_weights_first(left: Value, right: Value) -> bool:
    """A precision is for weights on the right."""
    return left.rank == 2 and constant_value(left) is not None and constant_value(right) is None


@dataclass(frozen=True)
class Rule:
    """A function of an op's grouped operands, whose keyword-only parameters name the attributes that it reads."""

    function: Callable[..., Any]
    fixed: Mapping[str, Any]

    @functools.cached_property
    def _attributes(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in self.fixed]

    def apply(self, b: TfBuilder, op: Operation, operands: Sequence[Value]) -> list[Any]:
        """The flat results of the function, given the values that stand for the data operands of `op`."""
        inputs = op.kind.signature.inputs if isinstance(op.kind, TfOp) and op.kind.signature else ()
        has_lists = any(argument.length_attr for argument in inputs)
        attrs = resolved_attrs(op) if has_lists or self._attributes else {}
        groups: Sequence[Value | list[Value]] = operands
        if has_lists:
            rest = iter(operands)
            groups = [[next(rest) for _ in range(a.count(attrs))] if a.length_attr else next(rest) for a in inputs]
        options = {name: with_plain_integers(attrs[name]) for name in self._attributes if name in attrs}
        return list(_flatten(self.function(b, *groups, **options, **self.fixed)))


def _flatten(results: Any) -> Iterator[Any]:
    if isinstance(results, list | tuple):
        for result in results:
            yield from _flatten(result)
    elif results is not None:
        yield results


_LOWERINGS: dict[str, Rule] = {}


def lowers(*op_types: str, **fixed: Any) -> Callable[[F], F]:
    """Decorator that makes `function(b, *operands, **attributes)` the lowering of these ops.

    `fixed` gives keyword arguments that tell sibling ops apart, or stand in for attributes that one of them lacks.
    An op of another dialect goes by its full name, such as `batch.enqueue`.
    """

    def register(function: F) -> F:
        for op_type in op_types:
            if op_type in _LOWERINGS:
                raise InternalError(f"{op_type} has two lowerings")
            _LOWERINGS[op_type] = Rule(function, fixed)
        return function

    return register


@functools.cache
def lowerings() -> Mapping[str, Rule]:
    """Every lowering, by op type."""
    for family in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(family.name)
    return _LOWERINGS


def lowering_of(op: Operation) -> Rule | None:
    return lowerings().get(op_type_of(op) or op.name)


def _without_lowering(module: Module) -> Iterator[Operation]:
    needed = (op for name in reachable_functions(module) for op in module.functions[name].body.walk())
    return (op for op in needed if isinstance(op.kind, TfOp) and lowering_of(op) is None)


def unsupported_ops(module: Module) -> dict[str, list[str]]:
    """The op types that the entry points need and that have no lowering, each with the names of its nodes."""
    missing: dict[str, list[str]] = {}
    for op in _without_lowering(module):
        missing.setdefault(op_type_of(op), []).append(op.location.node)
    return dict(sorted(missing.items()))


def require_supported(module: Module) -> None:
    """Raise one `UnimplementedError` that lists every op without a lowering."""

    def describe(op_type: str, nodes: list[str]) -> str:
        others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        return f"{op_type} (node '{nodes[0]}'{others})" if nodes[0] else op_type

    if missing := unsupported_ops(module):
        listed = ", ".join(describe(*item) for item in missing.items())
        advice = "A Python function can stand in for an op: give it in py_funcs= or --py-funcs, under the op's type"
        message = " ".join(
            [f"the model uses ops that graphkiln does not support: {listed}.", *reasons_for(missing), advice]
        )
        first = next(_without_lowering(module)).location
        raise UnimplementedError(message, None if first.node else first)
