"""ReduceDataset as a compiled loop, whose state may be anything that a loop carries.

A `for` over a dataset becomes a scan, perhaps a take_while, and a reduce. The host cannot hand a TensorArray from one
to the next, so steps that hold one are left as `data.stage` calls, which the reduce takes into its own loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.declared_types import declare, types_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.containers import optionals
from graphkiln.dialects.tf.ops.containers.boxes import box_type
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I32, ListType, TensorType

_PREDICATES = ("filter", "take_while")


class _Stage(NamedTuple):
    kind: str
    function: FunctionRef
    initial: Sequence[Value]
    captured: Sequence[Value]


def fetch_optional(b: TfBuilder, iterator: Value, types: Sequence[TensorType]) -> Value:
    optional = ListType(box_type(types), DYNAMIC)
    return b.host("data.get_optional", [iterator], [optional], element_types=declare(types))[0]


def declared_types(dataset: Value) -> tuple[TensorType, ...]:
    """Empty unless the op that made the dataset is at hand."""
    made = dataset.defined_by(HOST_CALL)
    return types_of(made.attrs.get("element_types", ())) if made else ()


def _stage_of(value: Value) -> Operation | None:
    made = value.defined_by(HOST_CALL)
    return made if made and made.attrs["handler"] == "data.stage" else None


def needs_stage(operands: Sequence[Value]) -> bool:
    return any(isinstance(value.type, ListType) or _stage_of(value) for value in operands)


def stage(b: TfBuilder, kind: str, groups: Mapping[str, Sequence[Value]]) -> list[Value]:
    if kind not in ("map", "scan", *_PREDICATES):
        raise UnimplementedError("a dataset can hold a TensorArray or an optional only on its way to a reduce")
    initial, function = groups.get("initial_state", ()), b.op.attrs["predicate" if kind in _PREDICATES else "f"]
    operands = [*groups["input_dataset"], *initial, *groups["other_arguments"]]
    attrs = {"kind": kind, "function": function, "states": len(initial)}
    return b.host("data.stage", operands, [TensorType((), dtypes.VARIANT)], **attrs)


def _element_types(b: TfBuilder, dataset: Value, first: _Stage) -> Sequence[TensorType]:
    arguments = b.module.function(first.function.name).arguments
    taken = [dtypes.element_of(x.type) for x in arguments[len(first.initial) : len(arguments) - len(first.captured)]]
    declared = declared_types(dataset)
    return declared if [type_.dtype for type_ in declared] == taken else [TensorType(None, dtype) for dtype in taken]


def _advance(b: TfBuilder, stages: Sequence[_Stage], element: Sequence[Value], states: Sequence[Value]) -> list[Value]:
    """Whether to go on, as 0 or 1, and then the new states of the stages."""
    if not stages:
        return [b.constant(1, I32)]
    (kind, function, initial, captured), count = stages[0], len(stages[0].initial)
    results = b.call(function, [*states[:count], *element, *captured])
    if kind in _PREDICATES:
        require(len(results) == 1, "`predicate` must return a scalar bool.")
        return b.cells.case(
            b.cast(as_scalar(b, results[0], "the result of `predicate`"), I32),
            [lambda: [b.constant(kind == "filter", I32), *states], lambda: _advance(b, stages[1:], element, states)],
        )
    require(len(results) >= count, f"the function gives {len(results)} values for a state of {len(initial)}")
    goes_on, *later = _advance(b, stages[1:], results[count:], states[count:])
    return [goes_on, *results[:count], *later]


@lowers("ReduceDataset")
def reduce(b: TfBuilder, dataset: Value, initial: list[Value], captured: list[Value], *, f: FunctionRef) -> list[Value]:
    stages = [_Stage("scan", f, initial, captured)]
    while made := _stage_of(dataset):
        (dataset, *rest), count = made.operands, made.attrs["states"]
        stages.insert(0, _Stage(made.attrs["kind"], made.attrs["function"], rest[:count], rest[count:]))
    types = _element_types(b, dataset, stages[0])
    (iterator,) = b.host("data.start_pass", [dataset], [TensorType((), dtypes.RESOURCE)], element_types=declare(types))

    def fetch() -> list[Value]:
        return [fetch_optional(b, iterator, types)]

    def step(values: list[Value]) -> list[Value]:
        shapes, kinds = [PartialShape(type_.shape) for type_ in types], [type_.dtype for type_ in types]
        element = optionals.get_value(b, values[0], output_types=kinds, output_shapes=shapes)
        goes_on, *states = _advance(b, stages, element, values[1:])
        may_stop = any(each.kind == "take_while" for each in stages)
        return [*(b.cells.case(goes_on, [lambda: [optionals.none(b)], fetch]) if may_stop else fetch()), *states]

    states = [value for each in stages for value in each.initial]
    final = b.cells.while_loop([*fetch(), *states], lambda values: optionals.has_value(b, values[0]), step)
    return final[len(final) - len(initial) :]
