"""Moves ops that cannot be compiled yet into functions, which a `specialize` host call compiles on first use.

The call's `by` says what the callee is compiled for, operand by operand: nothing, its "rank", "shape" or "value".
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from graphkiln.dialects.host.calls import SPECIALIZE
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.shape_builder import NotStatic
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import data_operands, data_results, is_control, tf_kind
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.lowering.shapes import partial_types
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, UnknownRank, Value
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.types import ListType, TensorType, Type, erased

KEEP_WHOLE = "gk.keep_whole"
"""On a module whose later ops refer to earlier ones, as a gradient does. Only single ops may leave its functions."""


class CannotOutline(Exception):
    """An op needs a rank or a value, but cannot leave its function, since a list or a cell would have to."""


def specialize_rest(b: TfBuilder, first: Operation, values: dict[Value, Value]) -> bool:
    """Outline `first` and all that follows it, so that one host call pays for them. Lists must not cross the call.

    It declines if `first` is the only user of what is unranked and gives ranked results, since the rest can then be
    compiled now.
    """
    if b.module.attrs.get(KEEP_WHOLE):
        return False
    operands = data_operands(first)
    types = partial_types(b, first, [values[operand] for operand in operands])
    is_contained = all(len(operand.users) == 1 for operand in operands if _is_unranked(values[operand]))
    if types and is_contained and all(isinstance(type_, TensorType) and type_.shape is not None for type_ in types):
        return False
    rest = [first]
    while (following := rest[-1].next) is not None:
        rest.append(following)
    results = [value for value in dict.fromkeys(data_operands(rest.pop())) if value not in values]
    captures = _captures(rest, values)
    if any(dtypes.element_of(value.type) in (dtypes.VARIANT, dtypes.RESOURCE) for value in results):
        return False
    if any(isinstance(values[value].type, ListType) or b.cells.is_handle(values[value]) for value in captures):
        return False
    _outline(b, rest, {result: result.type for result in results}, values, {})
    return True


def can_specialize_whole(arguments: Sequence[Value], results: Sequence[Type]) -> bool:
    """The ranks of the arguments usually decide all others, so many host calls, some of them in loops, become one."""
    ends = (*results, *(argument.type for argument in arguments))
    return any(map(_is_unranked, arguments)) and all(isinstance(type_, TensorType) for type_ in ends)


def specialize_whole(module: Module, function: Function, arguments: Sequence[Value], results: Sequence[Type]) -> Region:
    """A body that has all of `function` wait for the ranks of its arguments."""
    by = tuple("rank" if _is_unranked(argument) else "" for argument in arguments)
    callee = module.add(Function("specialized", function.body.clone({}), private=True))
    body = Region(argument.type for argument in arguments)
    b = PrimBuilder(body, location=function.body.terminator.location)
    types = list(map(erased, results))
    b.create(RETURN, b.host(SPECIALIZE, body.arguments, types, callee=FunctionRef(callee.name), by=by))
    return body


def specialize_op(b: TfBuilder, op: Operation, values: dict[Value, Value], need: UnknownRank | NotStatic) -> None:
    """Outline one op, to be compiled for what its lowering asked about."""
    operands = [values[operand] for operand in data_operands(op)]
    by: dict[Value, str] = {}
    if isinstance(need, NotStatic):
        by = {source: need.need for source in _sources(need.value, operands) if not _is_known(source, need.need)}
    makes_list = any(dtypes.element_of(result.type) == dtypes.VARIANT for result in data_results(op))
    if makes_list or any(map(b.cells.is_handle, operands)) or not (by or any(map(_is_unranked, operands))):
        raise CannotOutline(f"{need}; give the inputs' shapes with `shapes=`", op.location)
    _outline(b, [op], dict(zip(data_results(op), partial_types(b, op, operands))), values, by)


def _is_unranked(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.shape is None and value.dtype != dtypes.RESOURCE


def _is_known(value: Value, need: str) -> bool:
    if not isinstance(value.type, TensorType):
        return True
    return value.type.is_static if need == "shape" else folding.constant_value(value) is not None


def _sources(value: Value, operands: Sequence[Value]) -> list[Value]:
    """The operands that a lowering has made `value` from."""
    seen = {value: None}
    pending = [value]
    while pending:
        current = pending.pop()
        if current not in operands and current.op is not None:
            fresh = [operand for operand in current.op.operands if operand not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
    return [operand for operand in operands if operand in seen]


def _captures(ops: Iterable[Operation], values: Mapping[Value, Value]) -> list[Value]:
    return list(dict.fromkeys(operand for op in ops for operand in data_operands(op) if operand in values))


def _argument_type(declared: Value, lowered: Value) -> Type:
    if not isinstance(lowered.type, TensorType | ListType):
        return declared.type
    return dtypes.as_declared(erased(lowered.type), declared.type)


def _outline(
    b: TfBuilder,
    ops: Sequence[Operation],
    results: Mapping[Value, Type],
    values: dict[Value, Value],
    by: Mapping[Value, str],
) -> None:
    body = Region()
    inner = Builder(body, location=ops[0].location)
    copies: dict[Value, Value] = {}
    operands: list[Value] = []
    for captured in _captures(ops, values):
        lowered = values[captured]
        if (array := folding.constant_value(lowered)) is not None:
            type_ = _argument_type(captured, lowered)
            copies[captured] = inner.create(tf_kind("Const"), (), [type_], {"value": array}).result
        else:
            copies[captured] = body.add_argument(_argument_type(captured, lowered))
            operands.append(lowered)
    for op in ops:
        copy = body.insert(op.clone(copies))
        copy.set_operands([operand for operand in copy.operands if not is_control(operand)])
    inner.create(RETURN, [copies[result] for result in results])
    callee = b.module.add(Function("specialized", body, private=True))
    keys = tuple(by.get(operand, "rank" if _is_unranked(operand) else "") for operand in operands)
    b.location = ops[0].location
    called = b.host(SPECIALIZE, operands, list(results.values()), callee=FunctionRef(callee.name), by=keys)
    values.update(zip(results, called))
