"""Gives painted vertices their new type, and adds one Cast for each value that is needed in the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from graphkiln.dialects.tf.graph import entry_names
from graphkiln.dialects.tf.kinds import GRAPH, tf_kind
from graphkiln.dialects.tf.precision_lists import INSERTED
from graphkiln.ir.core import Function, Operation, Value
from graphkiln.ir.location import Location
from graphkiln.ir.types import BF16, F16, F32, DType, TensorType
from graphkiln.passes.tf.precision.painting import Painting
from graphkiln.passes.tf.precision.type_graph import NEWER_VERSIONS

_CAST_NAMES = {F16: "Fp16", BF16: "Bf16", F32: "Fp32"}


def rewrite(function: Function, ops: Sequence[Operation], painting: Painting, dtype: DType) -> Counter[DType]:
    """Returns how many casts it added to each type."""
    graph, painted = painting.graph, painting.painted
    for vertex in painted:
        if vertex.op_type in NEWER_VERSIONS.values():
            vertex.op.kind = tf_kind(vertex.op_type)
        if vertex.op.attrs.get(vertex.attr) == F32:
            vertex.op.attrs[vertex.attr] = dtype
    converted = {value for value, vertex in graph.of_result.items() if vertex in painted}
    for value in converted:
        value.type = TensorType(value.tensor_type.shape, dtype)
    casts: dict[Value, Value] = {}
    for op in ops:
        operands = list(op.operands)
        for position, value in enumerate(operands):
            wants_half = graph.of_operand.get((op, position)) in painted
            if wants_half != (value in converted):
                if value not in casts:
                    casts[value] = _cast(function, value, dtype if wants_half else F32, op)
                operands[position] = casts[value]
                op.set_operands(operands)
    return Counter(cast.dtype for cast in casts.values())


def _cast(function: Function, value: Value, dtype: DType, first_user: Operation) -> Value:
    producer = value.op
    if producer is None:
        name, port = entry_names(function, "inputs")[value.index].partition(":")[0], 0
    else:
        name, port = producer.location.node, value.index
    location = Location(f"{name}-{port}-CastTo{_CAST_NAMES[dtype]}-0-AutoMixedPrecision", "Cast")
    attrs = {"Truncate": False, INSERTED: True}
    if producer is not None and "device" in producer.attrs:
        attrs["device"] = producer.attrs["device"]
    types = [TensorType(value.tensor_type.shape, dtype)]
    cast = Operation(tf_kind("Cast"), [value], types, attrs, (), location if name else first_user.location)
    region = first_user.parent or function.body
    if producer is not None and producer.parent is region:
        return region.insert(cast, producer.next).result
    in_graph = region.parent is not None and region.parent.kind is GRAPH
    return region.insert(cast, region.first if in_graph else first_user).result
