"""Applies one TensorFlow op: adds it to the current trace, or runs it at once on arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec, UsageError, element_type, type_of
from graphkiln._tracing.conversion import as_array, firmness, holds_tensors, natural_dtype
from graphkiln._tracing.errors import misuse, user_location
from graphkiln._tracing.operands.operand import Operand, is_recorded, is_traced
from graphkiln._tracing.running import eager
from graphkiln._tracing.scopes import state
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.assembly import new_op, required_signature
from graphkiln.dialects.tf.signatures import Signature, element_kind
from graphkiln.ir.attributes import Array, Attributes, PartialShape, attribute_key, bytes_to_text
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import F32, DType


def as_tensor(value: Any, dtype: DType | None = None) -> Any:
    """A tensor of a trace if there is one, and otherwise an array. `dtype` is for a value that is not yet a tensor."""
    trace = state.trace
    if is_traced(value):
        if trace is None:
            value._concrete("here", "Leave it to the thread that traces the function")
        return value
    if is_recorded(value) and trace is None:
        return value
    if isinstance(value, Operand):
        return as_tensor(value.read_value() if hasattr(value, "read_value") else np.asarray(value))
    if holds_tensors(value):
        return apply("Pack", [as_tensor(item, natural_dtype(value)) for item in value])
    array = as_array(value, dtype)
    return array if trace is None else trace.constant(array.copy())


def known_value(value: Any) -> Array | None:
    """The elements of a value, unless only a call will tell them."""
    if is_traced(value):
        return value._trace.constant_value(value)
    if holds_tensors(value):
        return known_value(as_tensor(value))
    return None if state.trace is not None and hasattr(value, "read_value") else np.asarray(value)


def apply(op_type: str, *inputs: Any, **attrs: Any) -> Any:
    """The op's only result, or its first."""
    return apply_all(op_type, *inputs, **attrs)[0]


def apply_all(op_type: str, *inputs: Any, **attrs: Any) -> list[Any]:
    """The op's results. An attribute that is None keeps its default."""
    signature = required_signature(op_type)
    attrs = {name: _attribute(signature, name, value) for name, value in attrs.items() if value is not None}
    groups = _converted(signature, inputs, attrs)
    if (trace := state.trace) is not None:
        try:
            op = new_op(op_type, [list(map(trace.value_of, group)) for group in groups], attrs)
        except InvalidArgumentError as error:
            raise UsageError(error.reason, error.location or user_location()) from None
        return trace.add(op)
    sizes, operands = tuple(map(len, groups)), [x for group in groups for x in group]
    key = (op_type, attribute_key(attrs), sizes)

    def again(*tensors: Any) -> list[Any]:
        rest = iter(tensors)
        regrouped = ([next(rest) for _ in range(size)] for size in sizes)
        return apply_all(op_type, *(g if a.length_attr else g[0] for a, g in zip(signature.inputs, regrouped)), **attrs)

    return run_now(lambda *arrays: eager.run_op(key, attrs, arrays), operands, key, again)


def run_now(
    compute: Callable[..., list[Any]], operands: Sequence[Any], key: Hashable, again: Callable[..., Sequence[Any]]
) -> list[Any]:
    """`compute(*arrays)`, recorded if an operand is. `again` does the same in a trace, and `key` identifies that."""
    recorded = next(filter(is_recorded, operands), None)
    return compute(*operands) if recorded is None else recorded.tape.run(compute, operands, key, again)


def _converted(signature: Signature, inputs: Sequence[Any], attrs: Attributes) -> list[list[Any]]:
    """The tensors of each input. Those that share a type attribute get the type of the surest among them."""
    groups = [
        list(given) if argument.length_attr else [given]
        for argument, given in zip(signature.inputs, inputs, strict=True)
    ]
    sharing: dict[str, list[Any]] = {}
    for argument, group in zip(signature.inputs, groups):
        if argument.type_attr and argument.type_attr not in attrs:
            sharing.setdefault(argument.type_attr, []).extend(group)
    chosen = attrs | {name: _shared_dtype(signature, name, values) for name, values in sharing.items() if values}
    return [
        [
            _handle(value)
            if argument.dtype == dtypes.RESOURCE
            else as_tensor(value, argument.dtype or chosen.get(argument.type_attr))
            for value in group
        ]
        for argument, group in zip(signature.inputs, groups)
    ]


def _shared_dtype(signature: Signature, name: str, values: Sequence[Any]) -> DType:
    surest = values[0] if len(values) == 1 else max(values, key=firmness)
    dtype, allowed = natural_dtype(surest), signature.attrs[name].allowed
    if firmness(surest) > 3 or not allowed or (dtype in allowed and np.size(surest)):
        return dtype
    fallback: DType = signature.defaults.get(name, dtype if dtype in allowed else allowed[0])
    return F32 if fallback.is_float and F32 in allowed else fallback


def _handle(value: Any) -> Any:
    """A variable stands for its handle."""
    if hasattr(value, "_handle_op"):
        return value if state.trace is not None else value._handle_array()
    if is_traced(value) or (state.trace is None and isinstance(value, np.ndarray)):
        return value
    raise misuse(f"expected a gk.Variable, or a handle that this function has made, got {type(value).__name__}")


def _attribute(signature: Signature, name: str, value: Any) -> Any:
    if name not in signature.attrs:
        return value
    kind = signature.attrs[name].type
    try:
        if kind.startswith("list"):
            return tuple(_item(element_kind(kind), item) for item in value)
        return _item(kind, value)
    except UsageError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise misuse(f"the attribute '{name}' of {signature.name} must be of type {kind}, got {value!r}") from None


def _item(kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return element_type(value)
        case "int":
            return value.__index__()
        case "float":
            return np.float32(value)
        case "bool":
            return bool(value) if isinstance(value, np.bool_ | int) else value
        case "shape":
            if isinstance(value, PartialShape):
                return value
            return PartialShape(type_of(TensorSpec([None if extent == -1 else extent for extent in value])).shape)
        case "tensor":
            return as_array(value).copy()
        case "func":
            return value._as_attribute()
    return bytes_to_text(value) if isinstance(value, bytes) else value


def results_by_output(signature: Signature, results: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
    """One entry for each declared output: a tensor, or a list of them."""
    lists = [output for output in signature.outputs if output.length_attr]
    rest, spare = iter(results), len(results) - len(signature.outputs) + len(lists)
    counts = {o.name: o.count(attrs) for o in lists if o.length_attr in attrs}
    each = (spare - sum(counts.values())) // max(len(lists) - len(counts), 1)
    return [
        [next(rest) for _ in range(counts.get(o.name, each))] if o.length_attr else next(rest)
        for o in signature.outputs
    ]
