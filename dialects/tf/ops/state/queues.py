"""Queues and their readers, which live on the host and are shared by the threads of a session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln.dialects import batch
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.declared_types import declare, types_of
from graphkiln.dialects.tf.kinds import data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.host_calls import vector_type
from graphkiln.dialects.tf.queues import BLOCKING, QUEUES, READERS, START, TAKES, both_versions
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import BOOL, I32, I64, STRING, DType, TensorType


def handle_type(b: TfBuilder) -> TensorType:
    """A first-version handle is two strings, of which only the shape can matter."""
    is_resource = dtypes.element_of(b.op.results[0].type) == dtypes.RESOURCE
    return TensorType(() if is_resource else (2,), data_results(b.op)[0].dtype)


@lowers(*QUEUES)
def queue(b: TfBuilder, *, component_types: Sequence[DType], shapes: Sequence[PartialShape]) -> Value:
    attrs, kind = resolved_attrs(b.op), op_type_of(b.op).removesuffix("V2")
    if shapes and len(shapes) != len(component_types):
        raise InvalidArgumentError(
            f"Different number of component types ({len(component_types)}) and shapes ({len(shapes)})"
        )
    types = [TensorType(shapes[i].dims if shapes else None, dtype) for i, dtype in enumerate(component_types)]
    if kind == "PaddingFIFOQueue" and any(type_.shape is None for type_ in types):
        raise InvalidArgumentError("a PaddingFIFOQueue needs a shape of known rank for each component")
    if kind == "PriorityQueue":
        types.insert(0, TensorType((), I64))
    options = {name: attrs[name] for name in ("capacity", "min_after_dequeue", "seed", "seed2") if name in attrs}
    name = attrs["container"], attrs["shared_name"] or b.location.node
    return b.host("queue.open", [], [handle_type(b)], kind=kind, name=name, element_types=declare(types), **options)[0]


def _dequeued_types(op_type: str, operands: Sequence[Value], wanted: Sequence[DType]) -> list[TensorType]:
    if op_type == "SparseAccumulatorTakeGradient":
        return [vector_type(I64), TensorType(None, wanted[0]), vector_type(I64)]
    opened = operands[0].defined_by(HOST_CALL)
    is_known = opened and opened.attrs["handler"] in ("queue.open", "accumulators.open")
    declared = types_of(opened.attrs["element_types"]) if opened and is_known else ()
    if [type_.dtype for type_ in declared] != list(wanted):
        return [TensorType(None, dtype) for dtype in wanted]
    rows: list[Dim] = []
    if op_type in ("QueueDequeueMany", "QueueDequeueUpTo"):
        count = folding.constant_value(operands[1]) if op_type == "QueueDequeueMany" else None
        rows = [int(count) if count is not None and not count.ndim and count >= 0 else DYNAMIC]
    return [TensorType(None if t.shape is None else (*rows, *t.shape), t.dtype) for t in declared]


def _attempt(
    op_type: str, operands: Sequence[Value], attrs: Mapping[str, Any]
) -> tuple[list[TensorType], dict[str, Any]]:
    """The types of the op's results, and the attributes of its host call."""
    op_type, attrs = op_type.removesuffix("V2"), {"component_types": (attrs["dtype"],)} if op_type in TAKES else attrs
    types = _dequeued_types(op_type, operands, attrs["component_types"]) if "component_types" in attrs else []
    options = {
        name: attrs[name] for name in ("timeout_ms", "cancel_pending_enqueues", "component_types") if name in attrs
    }
    return types, {"op_type": op_type, **options}


@lowers(*BLOCKING)
def start_and_wait(b: TfBuilder, handle: Value, given: Value | list[Value] | None = None) -> list[Value]:
    operands = [handle, *([given] if isinstance(given, Value) else given or ())]
    types, options = _attempt(op_type_of(b.op), operands, resolved_attrs(b.op))
    return b.host("queue.attempt", operands, types, waits=True, **options)


@lowers(START.name)
def start(b: TfBuilder, *operands: Value, op_type: str) -> Value:
    types, options = _attempt(op_type, operands, b.op.attrs)
    return b.host("queue.attempt", operands, [batch.TICKET], gives=declare(types), **options)[0]


@lowers(*both_versions("QueueSize"), handler="queue.size", dtype=I32)
@lowers(*both_versions("QueueIsClosed"), handler="queue.is_closed", dtype=BOOL)
def query(b: TfBuilder, handle: Value, *, handler: str, dtype: DType) -> Value:
    return b.host(handler, [handle], [TensorType((), dtype)])[0]


@lowers(*READERS)
def reader(b: TfBuilder, *, container: str, shared_name: str) -> Value:
    read = (
        "compression_type",
        "encoding",
        "skip_header_lines",
        "header_bytes",
        "record_bytes",
        "footer_bytes",
        "hop_bytes",
    )
    options = {name: value for name, value in resolved_attrs(b.op).items() if name in read}
    options |= {"kind": op_type_of(b.op).removesuffix("V2"), "name": (container, shared_name or b.location.node)}
    return b.host("reader.open", [], [handle_type(b)], **options)[0]


@lowers(*both_versions("ReaderRead"), handler="reader.read", gives=[TensorType((), STRING)] * 2)
@lowers(*both_versions("ReaderReadUpTo"), handler="reader.read_up_to", gives=[TensorType((DYNAMIC,), STRING)] * 2)
@lowers(*both_versions("ReaderNumWorkUnitsCompleted"), handler="reader.completed", gives=[TensorType((), I64)])
@lowers(*both_versions("ReaderNumRecordsProduced"), handler="reader.produced", gives=[TensorType((), I64)])
@lowers(*both_versions("ReaderReset"), handler="reader.reset", gives=[])
def use_reader(b: TfBuilder, *operands: Value, handler: str, gives: Sequence[TensorType]) -> list[Value]:
    return b.host(handler, operands, gives)
